//! This machine's description, for results that are kept.

use faultline_account::machine::Machine;
use faultline_host::thp_setting;
use procfs::{CpuInfo, Current, Meminfo};

pub(crate) fn describe() -> Machine {
    let names = rustix::system::uname();
    let debug = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    Machine {
        host: names.nodename().to_string_lossy().into_owned(),
        kernel: names.release().to_string_lossy().into_owned(),
        architecture: names.machine().to_string_lossy().into_owned(),
        cpu: CpuInfo::current().ok().and_then(|info| info.model_name(0).map(str::to_owned)),
        cpus: std::thread::available_parallelism().ok().map(usize::from),
        memory_bytes: Meminfo::current().ok().map(|info| info.mem_total),
        thp_enabled: thp_setting("enabled"),
        thp_defrag: thp_setting("defrag"),
        build: format!("{}{debug}", env!("CARGO_PKG_VERSION")),
    }
}
