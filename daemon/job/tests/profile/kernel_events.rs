//! Single events and their filters.

use faultline_account::{Event, EventFilter, EventKind, Region};
use faultline_mapping::Purpose;
use faultline_profile::ProbeChoice::Ebpf;

use crate::support::{as_job, attach, drain, small_pages, touch};

fn only(kinds: &[EventKind]) -> EventFilter {
    EventFilter { kinds: kinds.to_vec(), ..EventFilter::default() }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn events_carry_address_and_region_and_each_reader_has_its_own_filter() {
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Ebpf);
    let slow_only = EventFilter { min_duration_ns: u64::MAX, ..EventFilter::default() };
    let filters = [EventFilter::default(), only(&[EventKind::Munmap]), slow_only];
    let [mut all, mut unmaps, mut slow] = filters.map(|filter| attachment.subscribe(&filter).unwrap());
    let start = as_job(&profiler, || touch(Purpose::Guest, 200).as_raw().addr() as u64);

    let events = drain(&mut all);
    let guest: Vec<&Event> = events.iter().filter(|event| event.region == Some(Region::Guest)).collect();
    let faults = guest.iter().filter(|event| event.kind == EventKind::Fault);
    let pages = (0..200).map(|page| Some(start + page * faultline_host::page_size() as u64));
    assert!(faults.clone().map(|event| event.address).eq(pages), "{guest:?}");
    assert!(faults.clone().all(|event| event.ip.is_some() && event.duration_ns > 0 && !event.failed));
    assert_eq!((guest[0].kind, guest[guest.len() - 1].kind), (EventKind::Mmap, EventKind::Munmap));
    assert!(guest.is_sorted_by_key(|event| event.wall_ns) && guest.is_sorted_by_key(|event| event.virtual_ns));
    let measurement = attachment.snapshot();
    assert!(events.iter().all(|event| event.virtual_ns <= event.wall_ns && event.wall_ns <= measurement.span_ns));
    let fault_events = events.iter().filter(|event| event.kind == EventKind::Fault).count();
    assert_eq!(Some(fault_events as u64), measurement.faults.count);

    // What a filter turns away is never produced.
    assert!(drain(&mut unmaps).iter().all(|event| event.kind == EventKind::Munmap));
    assert_eq!(Some(unmaps.counts().produced), measurement.syscalls.munmap.count);
    assert_eq!((drain(&mut slow).len(), slow.counts().produced), (0, 0));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_fault_on_guest_memory_names_its_guest_page() {
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Ebpf);
    let mut faults = attachment.subscribe(&only(&[EventKind::Fault])).unwrap();
    let (mut block, page) = (small_pages(Purpose::Guest, 3), faultline_host::page_size());
    as_job(&profiler, || {
        for (index, guest) in [0xdead_b000, u64::MAX << 12].into_iter().enumerate() {
            faultline_mapping::observe::page_placed(guest, block.as_raw().addr() + index * page);
        }
        block.iter_mut().step_by(page).for_each(|byte| *byte = 1);
    });
    let guest = drain(&mut faults).into_iter().filter(|event| event.region == Some(Region::Guest));
    let pages: Vec<_> = guest.map(|event| event.guest_address).collect();
    assert_eq!(pages, [Some(0xdead_b000), Some(u64::MAX << 12), None]);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_reader_that_never_reads_loses_events_and_holds_nobody_up() {
    const CALLS: u64 = 120_000;
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Ebpf);
    let mut stuck = attachment.subscribe(&only(&[EventKind::Madvise])).unwrap();
    let mut block = small_pages(Purpose::Guest, 1);
    as_job(&profiler, || (0..CALLS).for_each(|_| block.discard(0..faultline_host::page_size())));
    let delivered = drain(&mut stuck).len() as u64;
    let counts = stuck.counts();
    assert_eq!((counts.produced, counts.delivered, counts.dropped), (CALLS, delivered, CALLS - delivered));
    assert!(0 < delivered && delivered < CALLS, "{counts:?}");
    assert_eq!(attachment.snapshot().syscalls.madvise.count, Some(CALLS));
}

#[test]
#[ignore = "needs eBPF privilege"]
fn readers_are_limited_and_their_places_are_reused() {
    let attachment = attach(&faultline_job::JobProfiler::default(), Ebpf);
    let subscribe = || attachment.subscribe(&EventFilter::default());
    let mut readers: Vec<_> = (0..4).map(|_| subscribe().unwrap()).collect();
    assert!(subscribe().err().unwrap().to_string().contains("limit"));
    readers.remove(1);
    let mut last = subscribe().unwrap();
    last.close();
    assert!(drain(&mut last).is_empty());
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_fault_that_ends_in_efault_is_closed_and_not_counted() {
    let profiler = faultline_job::JobProfiler::default();
    let attachment = attach(&profiler, Ebpf);
    let mut faults = attachment.subscribe(&only(&[EventKind::Fault])).unwrap();
    // SAFETY: the kernel checks the pointer, and refuses it.
    let result = as_job(&profiler, || unsafe { libc::syscall(libc::SYS_uname, 4096usize) });
    let events = drain(&mut faults);
    assert!(result == -1 && events.iter().any(|event| event.failed && event.address == Some(4096)), "{events:?}");
    let completed = events.iter().filter(|event| !event.failed).count() as u64;
    let counted = attachment.snapshot().faults;
    assert_eq!((counted.count, counted.rusage_count), (Some(completed), Some(completed)));
}
