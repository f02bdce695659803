//! This machine's description, for results that are kept.

use faultline_host::thp_setting;
use faultline_report::machine::Machine;

pub(crate) fn describe() -> Machine {
    let names = rustix::system::uname();
    let debug = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    Machine {
        host: names.nodename().to_string_lossy().into_owned(),
        kernel: names.release().to_string_lossy().into_owned(),
        architecture: names.machine().to_string_lossy().into_owned(),
        cpu: field("/proc/cpuinfo", "model name"),
        cpus: std::thread::available_parallelism().ok().map(usize::from),
        memory_bytes: field("/proc/meminfo", "MemTotal")
            .and_then(|total| total.strip_suffix(" kB")?.parse::<u64>().ok())
            .map(|kib| kib << 10),
        thp_enabled: thp_setting("enabled"),
        thp_defrag: thp_setting("defrag"),
        build: format!("{}{debug}", env!("CARGO_PKG_VERSION")),
    }
}

/// The value in the first line of the form `name: value`.
fn field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
