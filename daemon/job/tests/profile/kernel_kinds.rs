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
    for program in ways.into_iter().chain(["process_madvise", "populate"]) {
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
fn process_madvise_is_advice_that_gives_memory_back() {
    let (measurement, events) = run("process_madvise");
    let bytes = causes::bytes() as u64;
    assert!(measurement.syscalls.madvise.released_bytes >= Some(ROUNDS * bytes), "{:?}", measurement.syscalls);
    let advised = events.iter().filter(|event| event.advice.is_some() && event.bytes == Some(bytes));
    assert!(advised.count() as u64 > ROUNDS);
    assert_eq!(run("keep").0.syscalls.madvise.released_bytes, Some(0));
}

#[test]
#[ignore = "needs eBPF privilege"]
#[cfg(target_arch = "x86_64")]
fn reads_of_the_zero_page_repeat_no_more_than_was_given_back() {
    let fresh = run("zero-reads").0.faults;
    assert!(fresh.repeat <= Some(2 * causes::FEW_PAGES) && fresh.first_touch > Some(ROUNDS * PAGES), "{fresh:?}");
    let (churning, planted) = (run("read-then-write").0.faults, 2 * (ROUNDS - 1) * PAGES);
    assert!(churning.repeat.unwrap().abs_diff(planted) < planted / 20, "{churning:?}");
}

#[test]
#[ignore = "needs eBPF privilege"]
fn shared_memory_in_the_place_of_a_file_is_no_file() {
    let faults = run("shmat").0.faults;
    assert!(faults.guest >= Some(PAGES) && faults.file < Some(PAGES / 2), "{faults:?}");
}

#[test]
#[ignore = "needs eBPF privilege and 32-bit system calls"]
#[cfg(target_arch = "x86_64")]
fn calls_of_32_bits_replace_a_file_and_give_memory_back() {
    let (faults, planted) = (run("32-bit").0.faults, (ROUNDS - 1) * PAGES);
    assert!(faults.file < Some(PAGES / 2) && faults.repeat.unwrap().abs_diff(planted) < planted / 20, "{faults:?}");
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
