//! The snapshot reader. Random bytes would never pass its checksums, so the input is the plan of a file: pages that
//! are sealed rightly, in any order, and then damage. Whatever is read must be an error or what was written.

use std::sync::Arc;

use faultline_memory::{Memory, Options, PAGE_SIZE, RestoreMode, Snapshot};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

use crate::{MAPPER, file_of};

const LAST_PAGE: u64 = u64::MAX / PAGE_SIZE as u64;

fn sealed(number: u64, check: u32, position: usize) -> Vec<u8> {
    let fields = [&number.to_le_bytes()[..], &check.to_le_bytes()].concat();
    let seal = crc32fast::hash(&[&fields[..], &position.to_le_bytes()].concat());
    [&fields[..], &seal.to_le_bytes()].concat()
}

/// A file of format version 1 in which each page is one byte over and over.
fn written(pages: &[(u64, u8)]) -> Vec<u8> {
    let (mut file, mut index) = (b"FLTSNAP\0\x01".to_vec(), Vec::new());
    file.resize(PAGE_SIZE, 0);
    for (position, &(number, byte)) in pages.iter().enumerate() {
        file.extend([byte; PAGE_SIZE]);
        index.extend(sealed(number, crc32fast::hash(&[byte; PAGE_SIZE]), position));
    }
    [file, index, sealed(pages.len() as u64, u32::from_le_bytes(*b"FEND"), pages.len())].concat()
}

fn damaged(sound: &[u8], plan: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let mut file = sound.to_vec();
    while !plan.is_empty() && !file.is_empty() {
        let last = file.len() - 1;
        let (anywhere, in_index) = (plan.int_in_range(0..=last)?, last - plan.int_in_range(0..=last.min(143))?);
        match plan.int_in_range(0..=4)? {
            0 => file[anywhere] ^= plan.arbitrary::<u8>()?,
            1 => file[in_index] ^= plan.arbitrary::<u8>()?,
            2 => file[in_index / 16 * 16..].reverse(),
            3 => file.truncate(anywhere),
            _ => drop(file.drain(anywhere..file.len().min(anywhere + PAGE_SIZE + 16))),
        }
    }
    Ok(file)
}

pub(crate) fn read(plan: &[u8]) -> Result<()> {
    let plan = &mut Unstructured::new(plan);
    let mode = *plan.choose(&[RestoreMode::Mmap, RestoreMode::Read, RestoreMode::Owned])?;
    let mut pages = Vec::new();
    for _ in 0..plan.int_in_range(0..=8)? {
        let base = *plan.choose(&[0, LAST_PAGE - 250, u64::MAX - 255])?;
        pages.push((base + u64::from(plan.arbitrary::<u8>()?), plan.arbitrary()?));
    }
    let is_valid = pages.is_sorted_by(|a, b| a.0 < b.0) && pages.iter().all(|page| page.0 <= LAST_PAGE);
    let sound = written(&pages);
    let file = damaged(&sound, plan)?;
    let is_sound = is_valid && file == sound;

    let Ok(snapshot) = Snapshot::open_as(file_of(&file), mode, &MAPPER) else {
        assert!(!is_sound, "a sound file is refused");
        return Ok(());
    };
    let digest = snapshot.verify().ok();
    assert_eq!(digest.is_some(), is_sound, "only a sound file may pass, and every one must");
    assert!(snapshot.span().is_ok() || !is_sound);
    let mut options = Options::default();
    (options.mapper, options.thp) = (MAPPER.clone(), faultline_memory::Thp::None);
    let Ok(mut memory) = Memory::restore(Arc::new(snapshot), options) else {
        assert!(!is_sound, "a sound file cannot be restored");
        return Ok(());
    };
    assert!(digest.is_none() || memory.digest().ok() == digest);
    for number in pages.iter().flat_map(|page| [page.0, page.0 ^ 1]).filter(|&number| number <= LAST_PAGE) {
        let expected = pages.iter().find(|page| page.0 == number).map_or(0, |page| page.1);
        let address = number * PAGE_SIZE as u64;
        match memory.load::<u8>(address + 4095) {
            // Pages out of order, yet sealed, come from no damage. Only `verify` promises to notice them.
            Ok(found) => assert!(found == expected || !is_valid, "page {number} reads {found}, not {expected}"),
            Err(error) => assert!(!is_sound, "{error}"),
        }
        assert!(memory.store(address, 1u8).is_ok() || !is_sound);
    }
    Ok(())
}
