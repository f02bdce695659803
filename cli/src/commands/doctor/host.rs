//! The checks that concern the machine and not the probes.

use std::fs::read_to_string;
use std::time::Instant;

use faultline_account::Probes;
use faultline_account::text::{bytes, duration, known};
use faultline_mapping::{Mapper, Purpose, Thp, smaps};
use faultline_profile::checks::Check;
use faultline_profile::perf_event_paranoid;
use rustix::thread::CapabilitySet;

pub(super) fn privileges(probes: Probes) -> Check {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let relevant = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    ];
    let names: Vec<&str> = relevant.iter().filter(|(bit, _)| held.contains(*bit)).map(|(_, name)| *name).collect();
    let names = if names.is_empty() { "neither CAP_BPF nor CAP_PERFMON".to_owned() } else { names.join(", ") };
    let level = perf_event_paranoid();
    let paranoid = known(level, |level| level.to_string());
    let found = format!("user {} with {names}; perf_event_paranoid={paranoid}", rustix::process::geteuid().as_raw());
    let has_both = held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    let suffices = held.contains(CapabilitySet::SYS_ADMIN) || (has_both && level.is_none_or(|level| level <= 2));
    Check::new("privileges", probes == Probes::Ebpf || suffices, found)
}

/// The virtual TSC reads the counter through the vDSO, which works only while the kernel itself trusts it.
pub(super) fn clock() -> Check {
    const READINGS: u32 = 1000;
    let source = setting("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let time_readings = |_| {
        let started = Instant::now();
        (0..READINGS).for_each(|_| _ = std::hint::black_box(Instant::now()));
        (started.elapsed() / READINGS).as_nanos() as u64
    };
    let cost = known((0..5).map(time_readings).min(), duration);
    let is_counter =
        matches!(source.as_deref(), Some("tsc" | "kvm-clock" | "hyperv_clocksource_tsc_page" | "arch_sys_counter"));
    Check::new(
        "tsc",
        is_counter,
        format!("the kernel's clock is {}; a reading takes {cost}", known(source, |name| name)),
    )
    .at_least_limited()
    .or_else("Times stay right, but the probes cost more. See why the kernel gave up the TSC: dmesg | grep -i tsc")
}

/// Only smaps proves that advice was taken.
pub(super) fn huge_pages() -> Check {
    let Some((mode, file)) = faultline_host::thp_mode(faultline_host::huge_page_size(), "enabled") else {
        return Check::new("thp", false, "this kernel has no transparent huge pages")
            .or_else("Boot a kernel with CONFIG_TRANSPARENT_HUGEPAGE");
    };
    let wanted = 4 * faultline_host::huge_page_size();
    let obtained = Mapper::default().block(Purpose::Guest, wanted, Thp::Madvise).ok().and_then(|mut block| {
        block.iter_mut().step_by(faultline_host::huge_page_size()).for_each(|byte| *byte = 1);
        Some(smaps::usage(&[std::hint::black_box(&block).range()]).ok()?.iter().map(|usage| usage.huge_bytes).sum())
    });
    let (defrag, got) = (known(faultline_host::thp_setting("defrag"), |name| name), known(obtained, bytes));
    let limit = if faultline_host::thp_only_advised() {
        ", but an inherited PR_SET_THP_DISABLE allows them only in advised memory"
    } else {
        ""
    };
    let found = format!(
        "enabled={mode}, defrag={defrag}{limit}; asked for {} in huge pages and got {got}",
        bytes(wanted as u64)
    );
    let check = Check::new("thp", obtained == Some(wanted as u64), found);
    if faultline_host::thp_disabled() {
        check.or_else("A parent process set PR_SET_THP_DISABLE. Start faultline from one that does not")
    } else if mode == "never" {
        check.or_else(format!("echo madvise | sudo tee {}", file.display()))
    } else {
        check
            .at_least_limited()
            .or_else("Free memory is fragmented. Try: echo 1 | sudo tee /proc/sys/vm/compact_memory")
    }
}

fn setting(path: &str) -> Option<String> {
    Some(read_to_string(path).ok()?.trim().to_owned())
}
