//! An ELF file that others may rewrite, truncate or unlink at any time.
//!
//! It is read and never mapped, so a truncation cannot raise `SIGBUS`. A read counts only if the file is afterwards as
//! it was when it was opened.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use faultline_host::lock;
use object::read::ReadCacheOps;
use object::{CompressedData, Object, ObjectSection, ReadCache};

/// Up to this size a file can be kept in memory, where it outlasts a rewrite and needs no descriptor.
const SMALL_BYTES: u64 = 8 << 20;
/// For one section, as stored and unpacked.
const MOST_SECTION_BYTES: u64 = 1 << 30;

pub(crate) type Elf<'a> = object::File<'a, &'a ReadCache<Cursor>>;

/// What tells one state of a file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    pub(crate) bytes: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), bytes: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

#[derive(Clone)]
enum Contents {
    Open(Arc<File>),
    Kept(Arc<Vec<u8>>),
}

pub(crate) struct Image {
    pub(crate) stamp: Stamp,
    contents: Mutex<Contents>,
}

/// `None` unless `path` is a regular file. It comes from the observed program, and may by now be a pipe or a device.
pub(crate) fn open_regular(path: &Path) -> Option<(File, Metadata)> {
    path.metadata().ok().filter(Metadata::is_file)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let found = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, found))
}

impl Image {
    /// `None` unless `path` is a readable ELF file of which `accepts` approves.
    pub(crate) fn open(path: &Path, accepts: impl FnOnce(&Metadata) -> bool) -> Option<Self> {
        let (file, found) = open_regular(path).filter(|(_, found)| accepts(found))?;
        let image = Self { stamp: Stamp::of(&found), contents: Mutex::new(Contents::Open(Arc::new(file))) };
        (image.bytes(0, 4)? == object::elf::ELFMAG).then_some(image)
    }

    /// Moves a small file into memory.
    pub(crate) fn keep_if_small(&self) {
        if self.is_open()
            && self.stamp.bytes <= SMALL_BYTES
            && let Some(bytes) = self.bytes(0, self.stamp.bytes)
        {
            *lock(&self.contents) = Contents::Kept(Arc::new(bytes));
        }
    }

    /// Whether this holds a descriptor.
    pub(crate) fn is_open(&self) -> bool {
        matches!(*lock(&self.contents), Contents::Open(_))
    }

    /// Whether it can still be read as it was.
    pub(crate) fn is_intact(&self) -> bool {
        match &*lock(&self.contents) {
            Contents::Open(file) => file.metadata().is_ok_and(|found| Stamp::of(&found) == self.stamp),
            Contents::Kept(_) => true,
        }
    }

    /// Up to `length` bytes from `offset`.
    pub(crate) fn bytes(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.min(self.stamp.bytes.checked_sub(offset)?) as usize];
        self.cursor(offset).read_exact(&mut bytes).ok()?;
        self.is_intact().then_some(bytes)
    }

    /// What `read` makes of the parsed file.
    pub(crate) fn parse<T>(&self, read: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(self.cursor(0));
        read(&Elf::parse(&cache).ok()?).filter(|_| self.is_intact())
    }

    pub(crate) fn build_id(&self) -> Option<Vec<u8>> {
        self.parse(|elf| Some(elf.build_id().ok()??.to_vec()))
    }

    /// The unpacked bytes of a section of this file, which `elf` has parsed.
    pub(crate) fn section(&self, elf: &Elf<'_>, name: &str) -> Option<Arc<[u8]>> {
        let stored = elf.section_by_name(name)?.compressed_file_range().ok()?;
        if stored.compressed_size.max(stored.uncompressed_size) > MOST_SECTION_BYTES {
            return None;
        }
        let data = &self.bytes(stored.offset, stored.compressed_size)?;
        let packed = CompressedData { format: stored.format, data, uncompressed_size: stored.uncompressed_size };
        Some(packed.decompress().ok()?.into())
    }

    /// The checksum that `.gnu_debuglink` holds.
    pub(crate) fn crc(&self) -> Option<u32> {
        const STEP: u64 = 1 << 20;
        let mut checksum = crc32fast::Hasher::new();
        for offset in (0..self.stamp.bytes).step_by(STEP as usize) {
            checksum.update(&self.bytes(offset, STEP)?);
        }
        Some(checksum.finalize())
    }

    fn cursor(&self, position: u64) -> Cursor {
        Cursor { contents: lock(&self.contents).clone(), length: self.stamp.bytes, position }
    }
}

/// A position of its own in an image, since two threads read one.
pub(crate) struct Cursor {
    contents: Contents,
    length: u64,
    position: u64,
}

impl ReadCacheOps for Cursor {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.length)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, ()> {
        let length = into.len().min(self.length.saturating_sub(self.position) as usize);
        self.read_exact(&mut into[..length]).map(|()| length)
    }

    fn read_exact(&mut self, into: &mut [u8]) -> Result<(), ()> {
        let read = match &self.contents {
            Contents::Open(file) => file.read_exact_at(into, self.position),
            Contents::Kept(bytes) => bytes.get(self.position as usize..).ok_or(())?.read_exact(into),
        };
        self.position += into.len() as u64;
        read.map_err(drop)
    }
}
