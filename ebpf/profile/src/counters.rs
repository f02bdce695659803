//! Hardware counters for a thread, where the host has them.

use std::fs::File;
use std::io::{self, Read};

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

pub(crate) struct Counter(File);

impl Counter {
    pub(crate) fn open((family, number): Kind, tid: u32, scope: Scope) -> io::Result<Self> {
        let mut attributes = perf::perf_event_attr {
            type_: family,
            config: number.into(),
            read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
            ..perf::perf_event_attr::default()
        };
        // User code only: that needs no privilege, and leaves the probes' own instructions out.
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_inherit((scope != Scope::Thread).into());
        attributes.set_disabled((scope == Scope::DescendantsAtExec).into());
        attributes.set_enable_on_exec((scope == Scope::DescendantsAtExec).into());
        Ok(Self(faultline_ebpf::open_perf_event(attributes, tid, None)?.into()))
    }

    /// The count, scaled up if the counter had to share the hardware. `None` if it never got any.
    fn read(&self) -> Option<u64> {
        let mut words = [0u64; 3];
        (&self.0).read_exact(bytemuck::cast_slice_mut(&mut words)).ok()?;
        match words.map(u128::from) {
            [_, 0, _] => Some(0),
            [count, enabled_ns, running_ns] => (count * enabled_ns).checked_div(running_ns)?.try_into().ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Many hosts have no hardware counters, so the same code counts a software event.
    #[test]
    #[ignore = "needs eBPF privilege"]
    fn kernel_counter_counts_what_rusage_does() {
        let counter =
            Counter::open((perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_PAGE_FAULTS), 0, Scope::Thread).unwrap();
        let before = faultline_host::Rusage::of_thread().faults;
        std::hint::black_box(vec![1u8; 40 << 20]);
        let (faults, counted) = (faultline_host::Rusage::of_thread().faults - before, counter.read().unwrap());
        assert!(faults >= 20 && counted.abs_diff(faults) < 10, "{counted} against {faults}");
    }
}
