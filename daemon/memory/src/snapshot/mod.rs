//! Snapshots: a memory in a file that is used where it lies.
//!
//! Opening reads the header, the footer and the rights. A page is found by binary search in the index, and checked when it is
//! reached, so untouched pages are never read. Others can change a mapped file, so its bytes are only ever copied out: no
//! reference to them is made, and what is checked is the copy.

mod format;
mod saving;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use faultline_mapping::registry::Range;
use faultline_mapping::{Block, FileMap, MapError, Mapper, Purpose, Thp};
use format::{FOOTER_MARK, HEADER, MAGIC, Sealed};

use crate::page::{PAGE_SIZE, Page, PageBytes};
use crate::rights::RightsMap;

/// How a snapshot comes to stand behind a memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum RestoreMode {
    /// The file is mapped and used in place. Nothing is copied until it is written.
    #[default]
    Mmap,
    /// The file is read into one buffer, which is used in place.
    Read,
    /// Every page is copied into the memory, and its table is rebuilt.
    Owned,
}

/// Why a snapshot cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The file is something else.
    #[error("not a faultline snapshot: {0}")]
    Foreign(&'static str),
    /// The file's format is not one that this release reads.
    #[error("the snapshot has format version {0}, and this release reads version 1 or 2; use a newer faultline")]
    Version(u32),
    /// The file's end is missing or damaged.
    #[error("the snapshot is cut short or its end is damaged: {0} bytes, with no valid footer")]
    Footer(u64),
    /// An index entry fails its checksum.
    #[error("the snapshot is damaged: index entry {entry}, at byte {offset}, fails its check")]
    Index {
        /// The entry, counted from 0.
        entry: u64,
        /// Where it is in the file.
        offset: u64,
    },
    /// A page fails its checksum.
    #[error("the snapshot is damaged: the page of address {address:#x}, at byte {offset}, fails its checksum")]
    Page {
        /// The page's first guest address.
        address: u64,
        /// Where it is in the file.
        offset: u64,
    },
    /// The file was truncated or written to while it was mapped.
    #[error("the snapshot was cut short or overwritten while in use; replace one by renaming a new file over it")]
    Changed,
    /// The file could not be read.
    #[error("cannot read the snapshot: {0}")]
    Read(io::Error),
    /// The file could not be written.
    #[error("cannot write the snapshot: {0}")]
    Write(io::Error),
    /// There is no room to map or hold the file.
    #[error(transparent)]
    Map(#[from] MapError),
}

#[derive(Debug)]
enum Source {
    Mapped { map: FileMap, file: File, modified: Option<SystemTime> },
    Copied(Block),
}

/// A saved memory. See [`Memory::save`](crate::Memory::save) and [`Memory::restore`](crate::Memory::restore).
#[derive(Debug)]
pub struct Snapshot {
    source: Source,
    mode: RestoreMode,
    pages: usize,
    rights: RightsMap,
}

impl Snapshot {
    /// Maps `file`, to be used in place.
    ///
    /// If somebody writes to the file or cuts it short meanwhile, loads may give the new bytes, and
    /// [`Memory::check_snapshot`](crate::Memory::check_snapshot) says so. [`RestoreMode::Read`] is proof against that.
    pub fn open(file: File) -> Result<Self, SnapshotError> {
        Self::open_as(file, RestoreMode::Mmap, &Mapper::default())
    }

    /// Opens `file` for `mode`. [`RestoreMode::Read`] takes its buffer from `mapper`.
    pub fn open_as(file: File, mode: RestoreMode, mapper: &Mapper) -> Result<Self, SnapshotError> {
        let metadata = file.metadata().map_err(SnapshotError::Read)?;
        if !metadata.is_file() {
            return Err(SnapshotError::Foreign(if metadata.is_dir() {
                "it is a directory"
            } else {
                "it is no regular file"
            }));
        }
        let (pages, borders) = count_entries(&file, metadata.len())?;
        let len = metadata.len() as usize;
        let source = if mode == RestoreMode::Read {
            let mut block = mapper.block(Purpose::Snapshot, len, Thp::Madvise)?;
            file.read_exact_at(&mut block, 0).map_err(SnapshotError::Read)?;
            Source::Copied(block)
        } else {
            let map = FileMap::new(&file, 0, len, Purpose::Snapshot)?;
            map.expect_random();
            Source::Mapped { map, file, modified: metadata.modified().ok() }
        };
        let mut this = Self { source, mode, pages, rights: RightsMap::default() };
        for position in pages..pages + borders {
            let border = format::border(this.sealed(position), position as u64);
            let ascending =
                border.filter(|(page, _)| this.rights.0.last_key_value().is_none_or(|(before, _)| before < page));
            let (page, rights) = ascending.ok_or_else(|| this.bad_entry(position))?;
            this.rights.0.insert(page, rights);
        }
        Ok(this)
    }

    /// The version of the file's format: 2 if it holds rights, and otherwise 1.
    pub fn version(&self) -> u32 {
        format::version(self.rights.0.len() as u64)
    }

    /// The number of pages in it. Pages of zeros are not stored.
    pub fn page_count(&self) -> u64 {
        self.pages as u64
    }

    /// The size of the file in bytes.
    pub fn file_bytes(&self) -> u64 {
        self.bytes().len() as u64
    }

    /// The first and the last address of the stored pages, or `None` if there is none.
    pub fn span(&self) -> Result<Option<(u64, u64)>, SnapshotError> {
        let Some(last) = self.pages.checked_sub(1) else { return Ok(None) };
        Ok(Some((self.entry(0)?.0.address(), self.entry(last)?.0.address() + (PAGE_SIZE as u64 - 1))))
    }

    /// Checks every byte of the file, and gives the digest of the memory in it.
    pub fn verify(&self) -> Result<u64, SnapshotError> {
        if self.copy::<PAGE_SIZE>(0)[HEADER..].iter().any(|&byte| byte != 0) {
            return Err(SnapshotError::Foreign("the unused part of its header is not zero"));
        }
        let mut digest = 0u64;
        self.for_each(|page, bytes| {
            digest = digest.wrapping_add(page.digest(bytes));
            Ok::<_, SnapshotError>(())
        })?;
        self.check_unchanged().map(|()| digest)
    }

    pub(crate) fn mode(&self) -> RestoreMode {
        self.mode
    }

    pub(crate) fn rights(&self) -> &RightsMap {
        &self.rights
    }

    pub(crate) fn range(&self) -> Range {
        match &self.source {
            Source::Mapped { map, .. } => map.range(),
            Source::Copied(block) => block.range(),
        }
    }

    pub(crate) fn check_unchanged(&self) -> Result<(), SnapshotError> {
        let Source::Mapped { map, file, modified } = &self.source else { return Ok(()) };
        let now = file.metadata().map_err(SnapshotError::Read)?;
        let same = !map.is_cut_short() && now.len() == self.file_bytes() && now.modified().ok() == *modified;
        if same { Ok(()) } else { Err(SnapshotError::Changed) }
    }

    /// The position of the first stored page whose number is at least `number`.
    ///
    /// The search itself trusts no entry. If the two between which it ends are sound, they prove its answer; and if
    /// a damaged entry misled it, that entry is one of the two. It gives the second of them, if there is one.
    fn search(&self, number: u64) -> Result<(usize, Option<(Page, u32)>), SnapshotError> {
        let (mut low, mut high) = (0, self.pages);
        while low < high {
            let middle = low.midpoint(high);
            if format::fields(self.sealed(middle)).0 < number { low = middle + 1 } else { high = middle }
        }
        let entry = (low < self.pages).then(|| self.entry(low)).transpose()?;
        if low > 0 && entry.is_none_or(|(found, _)| found.0 != number) {
            self.entry(low - 1)?;
        }
        Ok((low, entry))
    }

    /// Whether `page` is stored. Its bytes are not read.
    pub(crate) fn has(&self, page: Page) -> Result<bool, SnapshotError> {
        Ok(self.search(page.0)?.1.is_some_and(|(found, _)| found == page))
    }

    /// Where `page` lies, if it is stored. It is checked in `copy`.
    pub(crate) fn find(&self, page: Page, copy: &mut PageBytes) -> Result<Option<*const PageBytes>, SnapshotError> {
        let (position, entry) = self.search(page.0)?;
        let Some((_, checksum)) = entry.filter(|&(found, _)| found == page) else { return Ok(None) };
        self.copy_page(position, page, checksum, copy)?;
        Ok(Some(self.bytes().cast::<PageBytes>().wrapping_add(1 + position)))
    }

    /// Whether `bytes` lie in the mapped file.
    pub(crate) fn maps(&self, bytes: *const PageBytes) -> bool {
        let offset = bytes.addr().wrapping_sub(self.bytes().addr());
        matches!(self.source, Source::Mapped { .. }) && offset < self.bytes().len()
    }

    /// The stored pages among those with these numbers. Their bytes are not read.
    pub(crate) fn numbers_in(&self, numbers: std::ops::Range<u64>) -> Result<Vec<Page>, SnapshotError> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let checked = |position| match self.entry(position)? {
            (page, _) if numbers.contains(&page.0) => Ok(page),
            _ => Err(self.bad_entry(position)),
        };
        (self.search(numbers.start)?.0..self.search(numbers.end)?.0).map(checked).collect()
    }

    /// Shows `visit` a checked copy of every page, in ascending order.
    pub(crate) fn for_each<E: From<SnapshotError>>(
        &self,
        mut visit: impl FnMut(Page, &PageBytes) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Source::Mapped { map, .. } = &self.source {
            map.expect_sequential();
        }
        let (mut before, mut copy) = (None, [0; PAGE_SIZE]);
        (0..self.pages).try_for_each(|position| {
            let (page, checksum) = self.entry(position)?;
            if before.replace(page) >= Some(page) {
                return Err(self.bad_entry(position).into());
            }
            self.copy_page(position, page, checksum, &mut copy)?;
            visit(page, &copy)
        })
    }

    fn bytes(&self) -> *const [u8] {
        match &self.source {
            Source::Mapped { map, .. } => map.as_raw(),
            Source::Copied(block) => std::ptr::slice_from_raw_parts(block.as_raw(), block.size()),
        }
    }

    /// The `N` bytes of the file from `offset`.
    #[inline]
    fn copy<const N: usize>(&self, offset: usize) -> [u8; N] {
        assert!(offset + N <= self.bytes().len(), "reading beyond the snapshot");
        // SAFETY: the bytes lie in the mapping or the block, which stay readable while `self` lives.
        unsafe { self.bytes().byte_add(offset).cast::<[u8; N]>().read() }
    }

    /// An entry of the index, or a border after them.
    fn sealed(&self, position: usize) -> Sealed {
        self.copy(PAGE_SIZE * (1 + self.pages) + size_of::<Sealed>() * position)
    }

    fn entry(&self, position: usize) -> Result<(Page, u32), SnapshotError> {
        match format::unseal(self.sealed(position), position as u64) {
            Some((number, checksum)) if number <= Page::of(u64::MAX).0 => Ok((Page(number), checksum)),
            _ => Err(self.bad_entry(position)),
        }
    }

    fn bad_entry(&self, position: usize) -> SnapshotError {
        let offset = PAGE_SIZE * (1 + self.pages) + size_of::<Sealed>() * position;
        self.blame(SnapshotError::Index { entry: position as u64, offset: offset as u64 })
    }

    fn copy_page(&self, position: usize, page: Page, checksum: u32, copy: &mut PageBytes) -> Result<(), SnapshotError> {
        *copy = self.copy(PAGE_SIZE * (1 + position));
        if crc32fast::hash(copy) == checksum {
            return Ok(());
        }
        Err(self.blame(SnapshotError::Page { address: page.address(), offset: (PAGE_SIZE * (1 + position)) as u64 }))
    }

    /// `damage`, unless a change of the file explains it.
    fn blame(&self, damage: SnapshotError) -> SnapshotError {
        self.check_unchanged().err().unwrap_or(damage)
    }
}

/// The numbers of pages and of borders. Checks the header and the footer against each other and the file's length.
fn count_entries(file: &File, len: u64) -> Result<(usize, usize), SnapshotError> {
    let mut header = [0; HEADER];
    file.read_exact_at(&mut header[..len.min(HEADER as u64) as usize], 0).map_err(SnapshotError::Read)?;
    if header[..8] != MAGIC {
        return Err(SnapshotError::Foreign(if len == 0 { "it is empty" } else { "it does not start with FLTSNAP" }));
    }
    let [_, _, _, _, _, _, _, _, a, b, c, d, borders @ ..] = header;
    let (version, borders) = (u32::from_le_bytes([a, b, c, d]), u64::from_le_bytes(borders));
    if !(1..=2).contains(&version) && len >= 12 {
        return Err(SnapshotError::Version(version));
    }
    if version != format::version(borders) && len >= HEADER as u64 {
        return Err(SnapshotError::Foreign("its header does not fit its version"));
    }
    // The header and the footer together take as much as a page and its entry.
    let stride = (PAGE_SIZE + size_of::<Sealed>()) as u64;
    let rest = len.checked_sub(borders.saturating_mul(size_of::<Sealed>() as u64));
    let pages = rest.filter(|rest| rest.is_multiple_of(stride)).and_then(|rest| (rest / stride).checked_sub(1));
    let pages = pages.ok_or(SnapshotError::Footer(len))?;
    let mut footer = Sealed::default();
    file.read_exact_at(&mut footer, len - size_of::<Sealed>() as u64).map_err(SnapshotError::Read)?;
    match format::unseal(footer, pages + borders) {
        Some(fields) if fields == (pages, FOOTER_MARK) => Ok((pages as usize, borders as usize)),
        _ => Err(SnapshotError::Footer(len)),
    }
}
