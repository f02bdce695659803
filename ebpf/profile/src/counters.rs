//! Hardware counters for a thread, where the host has them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use faultline_account::Counters;
use perf_event_open_sys::bindings as perf;

/// A perf event's type and number.
type Kind = (u32, u32);

const fn dtlb_loads(result: u32) -> Kind {
    (perf::PERF_TYPE_HW_CACHE, perf::PERF_COUNT_HW_CACHE_DTLB | perf::PERF_COUNT_HW_CACHE_OP_READ << 8 | result << 16)
}

pub(crate) const KINDS: [(&str, Kind); 4] = [
    ("cycles", (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_CPU_CYCLES)),
    ("instructions", (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_INSTRUCTIONS)),
    ("dTLB loads", dtlb_loads(perf::PERF_COUNT_HW_CACHE_RESULT_ACCESS)),
    ("dTLB misses", dtlb_loads(perf::PERF_COUNT_HW_CACHE_RESULT_MISS)),
];

/// Whose work a counter counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// One thread's.
    Thread,
    /// Also that of the threads and children that it starts.
    Descendants,
    /// The same, from its next exec.
    DescendantsAtExec,
}

/// The counters that the host lets us have.
pub struct ThreadCounters([Option<Counter>; 4]);

impl ThreadCounters {
    /// Starts counting.
    pub fn open(tid: u32, scope: Scope) -> Self {
        Self(KINDS.map(|(_, kind)| Counter::open(kind, tid, scope).ok()))
    }

    /// The counts so far.
    pub fn read(&self) -> Counters {
        let [cycles, instructions, dtlb_loads, dtlb_misses] = self.0.each_ref().map(|counter| counter.as_ref()?.read());
        Counters { cycles, instructions, dtlb_loads, dtlb_misses }
    }
}

/// The types of the PMUs of a CPU with several kinds of core, each of which counts only on its own. Otherwise zero.
fn core_pmus(devices: &Path) -> Vec<u64> {
    let folders = fs::read_dir(devices).into_iter().flatten().flatten().map(|entry| entry.path());
    let cores = folders.filter(|folder| folder.join("cpus").exists());
    let types: Vec<u64> =
        cores.filter_map(|folder| fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()).collect();
    if types.len() > 1 { types } else { vec![0] }
}

/// One perf event for each PMU.
pub(crate) struct Counter(Vec<File>);

impl Counter {
    pub(crate) fn open(kind: Kind, tid: u32, scope: Scope) -> io::Result<Self> {
        static PMUS: LazyLock<Vec<u64>> = LazyLock::new(|| core_pmus("/sys/bus/event_source/devices".as_ref()));
        let pmus = if kind.0 == perf::PERF_TYPE_SOFTWARE { &[0][..] } else { &PMUS };
        pmus.iter().map(|&pmu| Self::open_on(pmu, kind, tid, scope)).collect::<io::Result<_>>().map(Self)
    }

    fn open_on(pmu: u64, (family, number): Kind, tid: u32, scope: Scope) -> io::Result<File> {
        let mut attributes = perf::perf_event_attr {
            type_: family,
            config: pmu << perf::PERF_PMU_TYPE_SHIFT | u64::from(number),
            read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
            ..perf::perf_event_attr::default()
        };
        // User code only: that needs no privilege, and leaves the probes' own instructions out.
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_inherit((scope != Scope::Thread).into());
        attributes.set_disabled((scope == Scope::DescendantsAtExec).into());
        attributes.set_enable_on_exec((scope == Scope::DescendantsAtExec).into());
        Ok(faultline_ebpf::open_perf_event(attributes, tid, None)?.into())
    }

    fn read(&self) -> Option<u64> {
        let read = |mut event: &File| {
            let mut words = [0u64; 3];
            event.read_exact(bytemuck::cast_slice_mut(&mut words)).ok().map(|()| words)
        };
        total(&self.0.iter().map(read).collect::<Option<Vec<_>>>()?)
    }
}

/// The sum of each PMU's count, time enabled and time running. `None` if none ever ran.
///
/// A PMU does not run while the thread is on another's cores, so no single count is scaled. The sum is, for the time
/// in which none ran because they had to share the hardware.
fn total(readings: &[[u64; 3]]) -> Option<u64> {
    let column = |index: usize| readings.iter().map(move |reading| u128::from(reading[index]));
    match (column(0).sum::<u128>(), column(1).max()?, column(2).sum::<u128>()) {
        (_, 0, _) => Some(0),
        (count, enabled_ns, running_ns) => {
            (count * enabled_ns).checked_div(running_ns.min(enabled_ns))?.try_into().ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_cpu_has_a_counter_for_each_pmu_and_their_counts_are_added_unscaled() {
        let devices = tempfile::tempdir().unwrap();
        let add = |name: &str, files: &[(&str, &str)]| {
            fs::create_dir(devices.path().join(name)).unwrap();
            files.iter().for_each(|(file, text)| fs::write(devices.path().join(name).join(file), text).unwrap());
        };
        add("software", &[("type", "1\n")]);
        add("cpu_core", &[("type", "4\n"), ("cpus", "0-7\n")]);
        assert_eq!(core_pmus(devices.path()), [0]);
        add("cpu_atom", &[("type", "10\n"), ("cpus", "8-15\n")]);
        assert_eq!(core_pmus(devices.path()).iter().sum::<u64>(), 14);
        assert_eq!(total(&[[900, 100, 10], [500, 100, 90]]), Some(1400));
        assert_eq!((total(&[[900, 100, 50]]), total(&[[0, 100, 0]])), (Some(1800), None));
    }

    /// Many hosts have no hardware counters, so the same code counts a software event.
    #[test]
    #[ignore = "needs eBPF privilege"]
    fn kernel_counter_counts_what_rusage_does() {
        let counter =
            Counter::open((perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_PAGE_FAULTS), 0, Scope::Thread).unwrap();
        let before = faultline_host::Rusage::of_thread().faults;
        // Small pages, so that the few faults that only one of the two sees are a small share on any host.
        for _ in 0..10_000 {
            memmap2::MmapMut::map_anon(1).unwrap()[0] = 1;
        }
        let (faults, counted) = (faultline_host::Rusage::of_thread().faults - before, counter.read().unwrap());
        assert!(faults >= 10_000 && counted.abs_diff(faults) < faults / 20, "{counted} against {faults}");
    }
}
