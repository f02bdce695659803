use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use memmap2::{Advice, MmapMut};
use procfs::FromRead;

use super::*;

const MIB: u64 = 1 << 20;

/// An area of `size` MiB at `start` MiB, as smaps shows it.
fn area(start: u64, size: u64, name: &str, fields: &str) -> MemoryMap {
    let text =
        format!("{:x}-{:x} rw-s 0 00:00 0 {name}\n{}\n", start * MIB, (start + size) * MIB, fields.replace(", ", "\n"));
    MemoryMaps::from_read(text.as_bytes()).unwrap().0.remove(0)
}

#[test]
fn every_kind_of_huge_page_counts_and_a_shared_one_once() {
    let bytes = |fields, is_family| {
        let mapping = describe(&area(0, 8, "", fields), None, 1, is_family);
        [mapping.resident_bytes / MIB, mapping.huge_bytes / MIB]
    };
    assert_eq!(bytes("Rss: 8192 kB, Pss: 4096 kB, AnonHugePages: 4096 kB", false), [8, 4]);
    assert_eq!(bytes("Rss: 8192 kB, Pss: 4096 kB, AnonHugePages: 4096 kB", true), [4, 2]);
    assert_eq!(bytes("Rss: 8192 kB, ShmemPmdMapped: 2048 kB, FilePmdMapped: 4096 kB", false), [8, 6]);
    assert_eq!(bytes("Rss: 0 kB, Private_Hugetlb: 2048 kB, Shared_Hugetlb: 2048 kB", false), [4, 4]);
}

#[test]
fn mappings_are_told_apart_by_their_names() {
    for (label, expected, name) in [
        ("[heap]", MappingPurpose::Heap, None),
        ("[anon:guest ram]", MappingPurpose::Anonymous, Some("guest ram")),
        ("/memfd:guest (deleted)", MappingPurpose::Memfd, Some("guest")),
        ("/dev/zero (deleted)", MappingPurpose::Shared, None),
        ("/SYSV00000000 (deleted)", MappingPurpose::Shared, None),
        ("/lib/a b.so", MappingPurpose::File, Some("/lib/a b.so")),
    ] {
        assert_eq!(purpose(&area(0, 1, label, "Rss: 4 kB"), None), (expected, name.map(str::to_owned)));
    }
}

#[test]
fn the_first_obstacle_is_the_cause() {
    use SmallPageCause::{
        AdvisedAgainst, HostMode, NotAdvised, Refused, SharedMemoryMode, Split, TooSmall, TouchedFirst,
    };
    let huge = huge_page_size() as u64 / MIB;
    let cause = |mode: &str, gained, (start, size), name, flags: &str| {
        let mut causes = Causes::default();
        (causes.mode, causes.shared_mode, causes.gained) = (Some(mode.to_owned()), Some("never".to_owned()), gained);
        let area = area(start, size, name, &format!("Rss: {} kB, VmFlags: rd {flags}", size << 10));
        causes.of(&describe(&area, None, 1, false), &area, false).unwrap()
    };
    let large = (0, 32 * huge);
    assert_eq!(cause("madvise", [0, 0], large, "", ""), NotAdvised);
    assert_eq!(cause("never", [0, 0], large, "", "hg"), HostMode);
    assert_eq!(cause("always", [0, 0], large, "", "nh"), AdvisedAgainst);
    assert_eq!(cause("always", [0, 0], large, "/memfd:a", "hg"), SharedMemoryMode);
    assert_eq!(cause("always", [0, 0], (1, huge), "", ""), TooSmall);
    assert_eq!(cause("madvise", [32, 0], large, "", "hg"), Refused);
    assert_eq!(cause("always", [1, 32], large, "", ""), Split);
    assert_eq!(cause("always", [1, 1], large, "", ""), TouchedFirst);
}

#[test]
fn many_mappings_make_a_short_list_with_the_same_total() {
    let sized = |bytes| Mapping { count: 1, size_bytes: bytes, resident_bytes: bytes, ..Mapping::default() };
    let footprint = summarize([vec![sized(1 << 30); MOST_LISTED], vec![sized(MIB); 5000]].concat());
    assert_eq!((footprint.mappings.len(), footprint.resident_bytes()), (MOST_LISTED + 1, (32 << 30) + 5000 * MIB));
    assert_eq!(
        (footprint.mappings[0].count, footprint.mappings[0].why_small_pages),
        (5000, Some(SmallPageCause::TooSmall))
    );
}

fn holding(footprint: &Footprint, memory: &[u8]) -> Mapping {
    let holds =
        |mapping: &&Mapping| mapping.addresses.as_ref().is_some_and(|at| at.contains(&(memory.as_ptr() as u64)));
    footprint.mappings.iter().find(holds).unwrap_or_else(|| panic!("{footprint:#?}")).clone()
}

#[test]
fn a_live_process_shows_its_mappings_whatever_their_names() {
    let name = std::ffi::OsStr::from_bytes(b"not \xff text");
    let file = std::fs::File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(8 * MIB).unwrap();
    // SAFETY: nothing else has the file.
    let mut shared = unsafe { MmapMut::map_mut(&file) }.unwrap();
    shared.fill(1);
    let peak = FootprintWatch::start(std::process::id()).unwrap().finish();
    let found = holding(&peak.footprint.unwrap(), &shared);
    assert_eq!((found.purpose, found.name.as_deref()), (MappingPurpose::Memfd, Some("not \u{fffd} text")));
    assert_eq!(found.resident_bytes, 8 * MIB);
    assert!(peak.resident_bytes > Some(8 * MIB));
}

/// A process that holds 64 MiB until it is killed.
fn holder() -> Child {
    let mut command = Command::new("dd");
    let mut child = command.args(["if=/dev/zero", "bs=64M"]).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

#[test]
fn only_a_read_that_meets_an_exit_counts_as_sparing_it() {
    let (reader, mut child) = (Reader::default(), holder());
    assert!(now(child.id(), &reader).unwrap().resident_bytes() >= 64 * MIB);
    child.kill().unwrap();
    let _ = crate::ExitWatch::of(child.id()).unwrap().comes_within(Duration::from_secs(60));
    assert_eq!((now(child.id(), &reader), reader.spared_ns()), (None, 0));
    child.wait().unwrap();

    // Reads follow each other so closely here that most exits meet one.
    let meets_an_exit = |_| {
        let mut child = holder();
        let pid = child.id();
        std::thread::scope(|scope| {
            scope.spawn(|| while reader.read::<MemoryMaps>(pid, pid, "smaps").is_some_and(|areas| areas.len() > 0) {});
            std::thread::sleep(Duration::from_millis(5));
            child.kill().unwrap();
        });
        child.wait().unwrap();
        reader.spared_ns() > 0
    };
    assert!((0..500).any(meets_an_exit));
}

/// A huge page whose entry was split is to the kernel what a smaller huge page is: one folio behind many entries.
#[test]
#[ignore = "needs root and transparent huge pages"]
fn kernel_finds_huge_pages_that_smaps_does_not_show() {
    let huge = huge_page_size();
    let mut memory = MmapMut::map_anon(16 * huge).unwrap();
    memory.advise(Advice::HugePage).unwrap();
    memory.fill(1);
    let whole = holding(&now(std::process::id(), &Reader::default()).unwrap(), &memory);
    assert!(whole.huge_bytes > 8 * huge as u64, "NOT TESTED: this host gave no huge pages: {whole:?}");
    for offset in (huge / 2..memory.len()).step_by(huge) {
        // SAFETY: the page is the mapping's, and nothing borrows it.
        unsafe { memory.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, 1) }.unwrap();
    }
    let split = holding(&now(std::process::id(), &Reader::default()).unwrap(), &memory);
    assert!(split.huge_bytes < 4 * huge as u64 && smaller_sizes::estimate(&split) > Some(4 * huge as u64), "{split:?}");
    let mut small = MmapMut::map_anon(16 * huge).unwrap();
    small.advise(Advice::NoHugePage).unwrap();
    small.fill(1);
    assert_eq!(
        smaller_sizes::estimate(&holding(&now(std::process::id(), &Reader::default()).unwrap(), &small)),
        Some(0)
    );
}
