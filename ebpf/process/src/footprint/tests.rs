use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use faultline_account::{Mapping, MappingPurpose, SmallPageCause};
use faultline_host::huge_page_size;
use faultline_host::smaps::{self, Area};
use memmap2::{Advice, MmapMut};

use super::mappings::{MappingList, describe, purpose};
use super::*;

const MIB: u64 = 1 << 20;

/// An area of `size` MiB at `start` MiB, as smaps shows it.
fn area(start: u64, size: u64, name: &str, fields: &str) -> Area {
    let text =
        format!("{:x}-{:x} rw-s 0 00:00 0 {name}\n{}\n", start * MIB, (start + size) * MIB, fields.replace(", ", "\n"));
    smaps::parse(text.as_bytes()).unwrap().remove(0)
}

fn own_footprint() -> Footprint {
    read(&Members::family_of(std::process::id()), &Progress::default())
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
        assert_eq!(purpose(&area(0, 1, label, "VmFlags: ms"), None), (expected, name.map(str::to_owned)));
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
        let area = area(
            start,
            size,
            name,
            &format!("Rss: {} kB, THPeligible: {}, VmFlags: rd {flags}", size << 10, u8::from(flags != "banned")),
        );
        causes.of(&describe(&area, None, 1, false), &area, false).unwrap()
    };
    let large = (0, 32 * huge);
    assert_eq!(cause("madvise", [0, 0], large, "", ""), NotAdvised);
    assert_eq!(cause("always", [0, 0], large, "", "banned"), NotAdvised);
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
    let mut list = MappingList::default();
    [vec![sized(1 << 30); 32], vec![sized(MIB); 5000]]
        .concat()
        .into_iter()
        .for_each(|one| list.add(&Area::default(), one));
    let mappings = list.summarize();
    let total: u64 = mappings.iter().map(|mapping| mapping.resident_bytes).sum();
    assert_eq!((mappings.len(), total), (33, (32 << 30) + 5000 * MIB));
    assert_eq!((mappings[0].count, mappings[0].why_small_pages), (5000, Some(SmallPageCause::TooSmall)));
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
    let peak = FootprintWatch::start(Members::family_of(std::process::id()), Effort::light(0.01)).unwrap().finish();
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

fn end(child: &mut Child) {
    child.kill().unwrap();
    assert!(crate::ExitWatch::of(child.id()).unwrap().comes_within(Duration::from_secs(60)));
}

#[test]
fn only_a_read_that_meets_an_exit_counts_as_sparing_it() {
    let (reader, mut child) = (Reader::default(), holder());
    let pid = child.id();
    assert!(Member::of(pid, &reader).unwrap().resident_bytes() >= 64 * MIB);
    assert_eq!(reader.spared_ns(), 0);
    reader.during(pid, pid, || end(&mut child));
    let spared_ns = reader.spared_ns();
    assert!(spared_ns > 0 && Member::of(pid, &reader).is_none());
    assert_eq!(reader.spared_ns(), spared_ns);
    child.wait().unwrap();
}

#[test]
fn a_heap_whose_process_ends_under_the_walk_is_unknown() {
    let mut child = holder();
    let task = tasks::task_folder(child.id(), child.id());
    let (files, areas) = (memory::Files::open(&task).unwrap(), smaps::read(task.join("smaps")).unwrap());
    let progress = Progress::default();
    let memory = memory::Live {
        files: &files,
        areas: &areas,
        divides_shared: false,
        progress: &progress,
        deadline_ns: None.into(),
    };
    assert!(contents::heaps(&memory, None).unwrap().unwrap().tally.in_use >= (64 * MIB) as f64);
    end(&mut child);
    assert_eq!(contents::heaps(&memory, None).err(), Some(faultline_account::footprint::Unknown::Ended));
    child.wait().unwrap();
}

/// A huge page whose entry was split is to the kernel what a smaller huge page is: one folio behind many entries.
#[test]
#[ignore = "needs root and transparent huge pages"]
fn kernel_finds_huge_pages_that_smaps_does_not_show() {
    let huge = huge_page_size();
    let mut memory = MmapMut::map_anon(16 * huge).unwrap();
    memory.advise(Advice::HugePage).unwrap();
    memory.fill(1);
    let whole = holding(&own_footprint(), &memory);
    assert!(whole.huge_bytes > 8 * huge as u64, "NOT TESTED: this host gave no huge pages: {whole:?}");
    for offset in (huge / 2..memory.len()).step_by(huge) {
        // SAFETY: the page is the mapping's, and nothing borrows it.
        unsafe { memory.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, 1) }.unwrap();
    }
    let split = holding(&own_footprint(), &memory);
    assert!(split.huge_bytes < 4 * huge as u64 && smaller_sizes::estimate(&split) > Some(4 * huge as u64), "{split:?}");
    let mut small = MmapMut::map_anon(16 * huge).unwrap();
    small.advise(Advice::NoHugePage).unwrap();
    small.fill(1);
    assert_eq!(smaller_sizes::estimate(&holding(&own_footprint(), &small)), Some(0));
}
