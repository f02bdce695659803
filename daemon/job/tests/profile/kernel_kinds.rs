//! The kinds of fault.

use faultline_account::{Basis, Event, FaultKind};

use crate::causes::{self, HUGE_PAGES, PAGES, ROUNDS};
use crate::kernel_commands::run;

fn of_kind(events: &[Event], kind: FaultKind) -> u64 {
    events.iter().filter(|event| event.fault_kind == Some(kind)).count() as u64
}

#[test]
#[ignore = "needs eBPF privilege"]
fn memory_that_was_given_back_in_any_way_is_repeated() {
    let planted = (ROUNDS - 1) * PAGES;
    let ways =
        ["munmap", "elsewhere", "other-thread", "brk", "mremap", "dontneed", "free", "one-page", "shared", "zero"];
    for program in ways.into_iter().chain(["populate"]) {
        let (measurement, events) = run(program);
        let faults = measurement.faults;
        assert!(faults.repeat.unwrap().abs_diff(planted) < planted / 20, "{program}: {faults:?}");
        assert_eq!(faults.kinds[&FaultKind::Repeat].basis, Basis::Inferred);
        assert!(faults.kinds[&FaultKind::Repeat].ns > Some(0) && faults.repeat_bytes < faults.anonymous_bytes);
        if program != "populate" {
            assert_eq!(Some(of_kind(&events, FaultKind::Repeat)), faults.repeat, "{program}");
            assert!(faults.guest > Some(planted), "{program}: {faults:?}");
        }
    }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn a_program_that_gives_back_nothing_that_it_touched_has_no_repeats() {
    for program in ["keep", "untouched"] {
        let faults = run(program).0.faults;
        assert_eq!((faults.repeat, faults.repeat_bytes), (Some(0), Some(0)), "{program}: {faults:?}");
        assert!(faults.first_touch >= Some(ROUNDS * PAGES) && faults.file > Some(0), "{program}: {faults:?}");
        assert!(faults.anonymous_bytes >= Some(ROUNDS * causes::bytes() as u64));
    }
}

#[test]
#[ignore = "needs eBPF privilege"]
fn only_a_write_that_copies_a_page_is_copy_on_write() {
    // Relocating the program's own data copies pages too.
    let ((plain, _), (forking, events)) = (run("nothing"), run("fork"));
    let copies = forking.faults.copy_on_write.unwrap() - plain.faults.copy_on_write.unwrap();
    assert!(copies.abs_diff(PAGES) < PAGES / 20, "{copies}: {:?}", forking.faults);
    assert!(forking.faults.remap.unwrap().abs_diff(PAGES) < PAGES / 20, "{:?}", forking.faults);
    assert_eq!(Some(of_kind(&events, FaultKind::CopyOnWrite)), forking.faults.copy_on_write);
}

#[test]
#[ignore = "needs eBPF privilege and transparent huge pages"]
fn a_huge_fault_counts_once_and_brings_all_its_bytes() {
    let (measurement, events) = run("huge");
    let faults = measurement.faults;
    // A host that gives huge pages unasked may give the heap some.
    assert!((HUGE_PAGES..2 * HUGE_PAGES).contains(&faults.huge.unwrap()), "{faults:?}");
    assert_eq!(Some(events.iter().filter(|event| event.huge).count() as u64), faults.huge);
    assert!(faults.anonymous_bytes >= Some(HUGE_PAGES * faultline_host::huge_page_size() as u64));
}
