use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use faultline_memory::{Error, Memory, Options, Rights, Snapshot, SnapshotError};

use crate::{PAGE, read, saved};

const VERSION_1: &[u8] = include_bytes!("version1.snapshot");
const VERSION_2: &[u8] = include_bytes!("version2.snapshot");

fn file_of(bytes: &[u8]) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file
}

fn restored(file: File) -> Result<Memory, Error> {
    Memory::restore(Arc::new(Snapshot::open(file)?), Options::default())
}

/// Every third of 21 pages starts with its number plus one.
fn sample() -> Memory {
    let mut memory = Memory::new().unwrap();
    (0..21).step_by(3).for_each(|page| memory.store(page * PAGE, page + 1).unwrap());
    memory
}

#[test]
fn version_1_opens_whole() {
    let snapshot = Snapshot::open(file_of(VERSION_1)).unwrap();
    assert_eq!((snapshot.version(), snapshot.page_count()), (1, 2));
    assert_eq!(snapshot.span().unwrap(), Some((0x1000, u64::MAX)));
    let mut expected = Memory::new().unwrap();
    expected.write(0x1008, b"faultlin").unwrap();
    expected.store(u64::MAX, 0xABu8).unwrap();
    assert_eq!(snapshot.verify().unwrap(), expected.digest().unwrap());
    assert_eq!(read(&mut restored(file_of(VERSION_1)).unwrap(), 0x1008, 8), b"faultlin");
}

#[test]
fn version_2_opens_with_its_rights() {
    assert_eq!(Snapshot::open(file_of(VERSION_2)).unwrap().version(), 2);
    let mut memory = restored(file_of(VERSION_2)).unwrap();
    let rights = [0, 0x1000, 0x2000, 0x3000, u64::MAX].map(|address| memory.rights(address));
    assert_eq!(rights, [None, Some(Rights::READ | Rights::EXECUTE), Some(Rights::NONE), None, Some(Rights::WRITE)]);
    assert_eq!(read(&mut memory, 0x1008, 8), b"faultlin");
}

#[test]
fn a_memory_without_rights_is_saved_as_version_1() {
    let mut memory = restored(file_of(VERSION_1)).unwrap();
    memory.protect(..PAGE, Rights::READ).unwrap();
    assert_eq!(Snapshot::open(saved(&memory)).unwrap().version(), 2);
    memory.protect(..PAGE, Rights::ALL).unwrap();
    let mut bytes = Vec::new();
    memory.save(&mut bytes).unwrap();
    assert!(bytes == VERSION_1);
}

#[test]
fn damaged_rights_are_refused_at_once() {
    let borders = 2 * PAGE as usize + 16..VERSION_2.len();
    for (offset, flip) in (8..20).chain(borders).flat_map(|offset| [(offset, 0x01), (offset, 0x03)]) {
        let mut damaged = VERSION_2.to_vec();
        damaged[offset] ^= flip;
        assert!(Snapshot::open(file_of(&damaged)).is_err(), "byte {offset} can change unnoticed");
    }
}

#[test]
fn memories_share_a_snapshot_and_copy_only_what_they_write() {
    let snapshot = Arc::new(Snapshot::open(saved(&sample())).unwrap());
    let [mut writer, mut reader] = [(); 2].map(|()| Memory::restore(snapshot.clone(), Options::default()).unwrap());
    assert_eq!(writer.load::<u64>(3 * PAGE).unwrap(), 4);
    writer.store(3 * PAGE + 1, 1u8).unwrap();
    assert_eq!((writer.load::<u64>(3 * PAGE).unwrap(), reader.load::<u64>(3 * PAGE).unwrap()), (0x104, 4));
    assert_eq!((writer.usage().resident_pages, writer.usage().snapshot_pages), (1, 6));
    assert_eq!(reader.usage().resident_pages, 0);
    assert_eq!(snapshot.verify().unwrap(), sample().digest().unwrap());
}

#[test]
fn a_damaged_byte_is_an_error_where_it_is_reached_and_never_wrong_data() {
    let file = saved(&sample());
    let len = file.metadata().unwrap().len();
    let in_header_and_pages = (0..16).chain((1..8).map(|page| page * PAGE));
    let mut still_read = 0;
    for offset in in_header_and_pages.chain(8 * PAGE..len) {
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset).unwrap();
        for flip in [0x01, 0x80] {
            file.write_all_at(&[byte[0] ^ flip], offset).unwrap();
            let verified = Snapshot::open(file.try_clone().unwrap()).and_then(|snapshot| snapshot.verify());
            assert!(verified.is_err(), "byte {offset} can change unnoticed");
            let Ok(mut memory) = restored(file.try_clone().unwrap()) else { continue };
            for (page, value) in (0..22).filter_map(|page| Some((page, memory.load::<u64>(page * PAGE).ok()?))) {
                assert_eq!(value, if page % 3 == 0 && page < 21 { page + 1 } else { 0 }, "byte {offset}");
                still_read += 1;
            }
        }
        file.write_all_at(&byte, offset).unwrap();
    }
    assert!(still_read > 1000, "damage in one place should leave the rest readable");
}

#[test]
fn other_files_are_refused_by_name() {
    let refusal = |bytes: &[u8]| Snapshot::open(file_of(bytes)).unwrap_err().to_string();
    assert!(refusal(b"").contains("it is empty"));
    assert!(refusal(b"hello, world, and more").contains("not a faultline snapshot"));
    for len in [8, 4096, 4112, VERSION_1.len() - 4112, VERSION_1.len() - 1] {
        assert!(refusal(&VERSION_1[..len]).contains("cut short"), "{len}");
    }
    let mut newer = VERSION_1.to_vec();
    newer[8] = 9;
    assert!(refusal(&newer).contains("version 9, and this release reads version 1 or 2"));
}

#[test]
fn truncation_while_mapped_is_an_error() {
    let file = saved(&sample());
    let mut memory = restored(file.try_clone().unwrap()).unwrap();
    assert_eq!(memory.load::<u64>(0).unwrap(), 1);
    file.set_len(0).unwrap();
    assert!(matches!(memory.load::<u64>(3 * PAGE), Err(Error::Snapshot(SnapshotError::Changed))));
    assert!(memory.check_snapshot().is_err() && memory.digest().is_err());
}

#[test]
fn a_lent_page_stays_as_it_is_when_the_file_changes() {
    let file = saved(&sample());
    let mut memory = restored(file.try_clone().unwrap()).unwrap();
    let page = memory.page(0).unwrap();
    file.write_all_at(&[9], PAGE).unwrap();
    assert_eq!(std::hint::black_box(page)[0], 1);
    assert!(matches!(memory.page(0), Err(Error::Snapshot(_))));
    file.write_all_at(&[1], PAGE).unwrap();
    let mut firsts = Vec::new();
    let visited = memory.for_each_page(|address, page| {
        file.write_all_at(&[99], PAGE + address / 3).unwrap();
        firsts.push(std::hint::black_box(page)[0]);
    });
    assert_eq!(firsts, [1, 4, 7, 10, 13, 16, 19], "{visited:?}");
}

#[test]
fn a_saved_file_is_private_and_may_replace_the_one_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("guest.snap");
    std::fs::write(&path, VERSION_1).unwrap();
    let mut memory = restored(File::open(&path).unwrap()).unwrap();
    memory.store(0, 5u8).unwrap();
    assert_eq!(memory.save_file(&path).unwrap(), 3);
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
    assert_eq!(restored(File::open(&path).unwrap()).unwrap().digest().unwrap(), memory.digest().unwrap());
}
