//! The spill file: objects at the offsets that the page table keeps, each followed by its checksum. A freed slot is
//! reused by the next object of its class.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::codec::{self, CLASSES, LARGEST};
use crate::table::Slot;

const CHECKSUM: usize = 4;

/// Room for an object and its checksum.
pub(super) type Record = [u8; LARGEST + CHECKSUM];

#[derive(Debug)]
pub(super) struct Spill {
    file: File,
    end: u64,
    free: [Vec<u64>; CLASSES.len()],
    pub(super) pages: u64,
    pub(super) bytes: u64,
}

fn checksum(object: &[u8], offset: u64) -> [u8; CHECKSUM] {
    (crc32fast::hash(object) ^ offset as u32).to_le_bytes()
}

impl Spill {
    pub(super) fn new(file: File) -> Self {
        Self { file, end: 0, free: std::array::from_fn(|_| Vec::new()), pages: 0, bytes: 0 }
    }

    pub(super) fn insert(&mut self, class: u8, object: &[u8]) -> io::Result<Slot> {
        let free = &mut self.free[usize::from(class)];
        let position = free.last().copied().unwrap_or(self.end);
        let record = &mut [0; size_of::<Record>()][..object.len() + CHECKSUM];
        record[..object.len()].copy_from_slice(object);
        record[object.len()..].copy_from_slice(&checksum(object, position));
        self.file.write_all_at(record, position)?;
        if free.pop().is_none() {
            self.end += record.len() as u64;
        }
        self.pages += 1;
        self.bytes += record.len() as u64;
        Ok(Slot { class, position })
    }

    pub(super) fn get<'a>(&self, slot: Slot, record: &'a mut Record) -> io::Result<&'a [u8]> {
        let size = CLASSES[usize::from(slot.class)];
        self.file.read_exact_at(&mut record[..size + CHECKSUM], slot.position)?;
        let (object, stored) = record[..size + CHECKSUM].split_at(size);
        if stored == checksum(object, slot.position) { Ok(object) } else { Err(codec::damaged()) }
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        self.free[usize::from(slot.class)].push(slot.position);
        self.pages -= 1;
        self.bytes -= (CLASSES[usize::from(slot.class)] + CHECKSUM) as u64;
    }
}
