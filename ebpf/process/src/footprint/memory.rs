//! Reads another process's memory without changing it.
//!
//! Only pages that `pagemap` has just shown as present are read, so nothing is faulted or swapped in. They are read
//! through `/proc/PID/mem`, which takes the address space's lock for one page at a time. `process_vm_readv` would be
//! faster, but it pins pages, and so makes a forked process copy those that it shares.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use faultline_account::footprint::Unknown;
use faultline_host::smaps::Area;
use faultline_host::{huge_page_size, own_cpu_ns, page_size};

use super::Progress;

const PRESENT: u64 = 1 << 63;
/// In anonymous memory, only the huge zero page has this.
const FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;
/// Two of `PAGEMAP_SCAN`'s categories.
const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_HUGE: u64 = 1 << 6;
/// A scan holds the address space's lock, so it covers no more than this at once.
const SCAN_BYTES: u64 = 64 << 20;
/// No process has addresses above this.
const ADDRESS_LIMIT: u64 = 1 << 57;
/// How many entries of `pagemap` are read at once.
pub(super) const WINDOW_PAGES: usize = 512;

/// Memory that may change, or go, at any time.
pub(super) trait Memory {
    /// Fills `words` from an aligned `address`. What is not resident reads as zeros.
    fn read(&self, address: u64, words: &mut [u64]) -> Result<(), Unknown>;

    /// How much of each page from `address` on counts as this process's: 0 if it is not resident.
    fn shares(&self, address: u64, shares: &mut [f32; WINDOW_PAGES]) -> Result<(), Unknown>;

    /// An address in `range`, or its end, before which nothing is resident.
    fn skip_absent(&self, range: Range<u64>) -> u64 {
        range.start
    }

    /// Gives a program that was caught in the middle of a change the time to finish it.
    fn let_run(&self) {}
}

/// The files through which one address space is read. They never come to mean another, even after an exec.
pub(super) struct Files {
    contents: File,
    pagemap: File,
}

impl Files {
    pub(super) fn open(task: &Path) -> Result<Self, Unknown> {
        let open = |name| {
            File::open(task.join(name)).map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => Unknown::Denied,
                _ => Unknown::Ended,
            })
        };
        Ok(Self { contents: open("mem")?, pagemap: open("pagemap")? })
    }

    fn entries(&self, address: u64, entries: &mut [u64]) -> Result<(), Unknown> {
        let read =
            |page: u64, entries: &mut [u64]| self.pagemap.read_exact_at(bytemuck::cast_slice_mut(entries), page * 8);
        if address >= ADDRESS_LIMIT || read(address / page_size() as u64, entries).is_err() {
            entries.fill(0);
            // The file ends with the addresses, and is empty once the memory has gone.
            read(0, &mut [0]).map_err(|_| Unknown::Ended)?;
        }
        Ok(())
    }

    /// The first run of pages in `range` that are in every one of `categories`, of at most `most_pages` unless that is
    /// 0. The outer `None` means a kernel before 6.7, which cannot tell.
    fn scan(&self, range: Range<u64>, categories: u64, most_pages: u64) -> Option<Option<Range<u64>>> {
        const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<[u64; 12]>(b'f' as u32, 16);
        let mut region = [0u64; 3];
        let found = (&raw mut region).expose_provenance() as u64;
        let mut request = [96, 0, range.start, range.end, 0, found, 1, most_pages, 0, categories, 0, categories];
        // SAFETY: `request` is a `pm_scan_arg` with no flags, so it changes nothing in the process. The kernel writes
        // to it, and to the one `page_region` that it points to.
        let regions = unsafe { libc::ioctl(self.pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
        (regions >= 0).then(|| (regions > 0).then_some(region[0]..region[1]))
    }
}

/// A live process's memory.
pub(super) struct Live<'a> {
    pub(super) files: &'a Files,
    pub(super) areas: &'a [Area],
    /// Whether a page that other processes map too counts only in part.
    pub(super) divides_shared: bool,
    pub(super) progress: &'a Progress,
    /// The time on this thread's CPU clock from which reads are refused.
    pub(super) deadline_ns: Cell<Option<u64>>,
}

impl Live<'_> {
    /// The first run of huge pages in `range`, which is aligned. Before Linux 6.7, the first huge page's worth that is
    /// wholly present.
    pub(super) fn huge_run_in(&self, range: Range<u64>) -> Result<Option<Range<u64>>, Unknown> {
        let huge = huge_page_size();
        let mut entries = vec![0; huge / page_size()];
        let next_block = |from| self.skip_absent(from..range.end) / huge as u64 * huge as u64;
        let mut at = next_block(range.start);
        while at < range.end {
            self.go_on()?;
            let end = range.end.min(at + SCAN_BYTES);
            at = match self.files.scan(at..end, PAGE_IS_PRESENT | PAGE_IS_HUGE, 0) {
                Some(Some(run)) => return Ok(Some(run)),
                Some(None) => next_block(end),
                None => {
                    self.files.entries(at, &mut entries)?;
                    if entries.iter().all(|entry| entry & PRESENT != 0) {
                        return Ok(Some(at..at + huge as u64));
                    }
                    at + huge as u64
                }
            };
        }
        // A scan of memory that has gone finds nothing.
        self.files.entries(0, &mut [0]).map(|()| None)
    }

    /// The bytes of `area` that are this process's alone, and for which `parent` has pages of its own.
    pub(super) fn copied_from(&self, parent: &Files, area: &Area) -> Result<u64, Unknown> {
        let (page, mut copied) = (page_size() as u64, 0);
        let (mut own, mut parents) = ([0; WINDOW_PAGES], [0; WINDOW_PAGES]);
        let mut at = area.range.start;
        while at < area.range.end {
            self.go_on()?;
            let count = WINDOW_PAGES.min(((area.range.end - at) / page) as usize);
            self.files.entries(at, &mut own[..count])?;
            parent.entries(at, &mut parents[..count])?;
            let is_copy = |(own, parents): &(&u64, &u64)| {
                *own & (PRESENT | EXCLUSIVE | FILE) == PRESENT | EXCLUSIVE && *parents & PRESENT != 0
            };
            copied += own[..count].iter().zip(&parents).filter(is_copy).count() as u64 * page;
            at = self.skip_absent(at + count as u64 * page..area.range.end);
        }
        Ok(copied)
    }

    fn go_on(&self) -> Result<(), Unknown> {
        let is_late = self.deadline_ns.get().is_some_and(|deadline_ns| own_cpu_ns() >= deadline_ns);
        if is_late { Err(Unknown::Skipped) } else { Ok(()) }
    }

    fn areas_from(&self, address: u64) -> &[Area] {
        &self.areas[self.areas.partition_point(|area| area.range.end <= address)..]
    }

    /// What counts of a page in `area` that is not this process's alone. The zero page is one, and counts as nothing.
    fn share_of_shared(&self, area: &Area) -> f32 {
        match area.resident.saturating_sub(area.private) {
            0 => 0.0,
            shared if self.divides_shared => area.proportional.saturating_sub(area.private) as f32 / shared as f32,
            _ => 1.0,
        }
    }
}

impl Memory for Live<'_> {
    fn read(&self, address: u64, words: &mut [u64]) -> Result<(), Unknown> {
        self.go_on()?;
        let (page, bytes) = (page_size() as u64, bytemuck::cast_slice_mut::<u64, u8>(words));
        let end = address.saturating_add(bytes.len() as u64);
        // A damaged pointer may lead anywhere, and to read a device's memory can change it.
        let mut reached = self.areas_from(address).iter().take_while(|area| area.range.start < end);
        if address >= ADDRESS_LIMIT || reached.any(|area| area.file.1 != 0 && area.anonymous == 0) {
            bytes.fill(0);
            return Ok(());
        }
        let mut entries = vec![0; (end.div_ceil(page) - address / page) as usize];
        self.files.entries(address, &mut entries)?;
        let mut at = address;
        for run in entries.chunk_by(|first, second| (first ^ second) & PRESENT == 0) {
            let until = end.min((at / page + run.len() as u64) * page);
            let piece = &mut bytes[(at - address) as usize..(until - address) as usize];
            // It fails if the pages have just been unmapped. If all have, the next read of `pagemap` says so.
            if run[0] & PRESENT == 0 || self.files.contents.read_exact_at(piece, at).is_err() {
                piece.fill(0);
            }
            at = until;
        }
        self.progress.advance(bytes.len() as u64);
        Ok(())
    }

    fn shares(&self, address: u64, shares: &mut [f32; WINDOW_PAGES]) -> Result<(), Unknown> {
        self.go_on()?;
        let (mut entries, mut areas) = ([0; WINDOW_PAGES], self.areas_from(address));
        self.files.entries(address, &mut entries)?;
        for ((share, entry), at) in shares.iter_mut().zip(entries).zip((address..).step_by(page_size())) {
            *share = match entry & (PRESENT | EXCLUSIVE | FILE) {
                PRESENT => {
                    areas = &areas[areas.iter().take_while(|area| area.range.end <= at).count()..];
                    areas.first().map_or(0.0, |area| self.share_of_shared(area))
                }
                bits => f32::from(bits == PRESENT | EXCLUSIVE),
            };
        }
        Ok(())
    }

    fn skip_absent(&self, range: Range<u64>) -> u64 {
        let found = self.files.scan(range.clone(), PAGE_IS_PRESENT, 1);
        found.map_or(range.start, |found| found.map_or(range.end, |found| found.start))
    }

    fn let_run(&self) {
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
}

/// Tells how much of a range is resident. It is fast for ranges that follow each other.
pub(super) struct ResidentPages<'a, M> {
    memory: &'a M,
    page: u64,
    window: Range<u64>,
    shares: [f32; WINDOW_PAGES],
    is_empty: bool,
}

impl<'a, M: Memory> ResidentPages<'a, M> {
    pub(super) fn of(memory: &'a M) -> Self {
        Self { memory, page: page_size() as u64, window: 0..0, shares: [0.0; WINDOW_PAGES], is_empty: true }
    }

    /// The first resident page that overlaps `range`, and the share of it that counts.
    #[inline]
    pub(super) fn first_in(&mut self, range: Range<u64>) -> Result<Option<(u64, f32)>, Unknown> {
        let mut at = range.start & !(self.page - 1);
        while at < range.end && !range.is_empty() {
            if !self.window.contains(&at) {
                self.load(at)?;
            }
            let share = self.shares[((at - self.window.start) >> self.page.trailing_zeros()) as usize];
            if share > 0.0 {
                return Ok(Some((at, share)));
            }
            at = match self.is_empty {
                true if self.window.end < range.end => self.memory.skip_absent(self.window.end..range.end),
                true => range.end,
                false => at + self.page,
            };
        }
        Ok(None)
    }

    /// The bytes of `range` that count.
    #[inline]
    pub(super) fn bytes_in(&mut self, mut range: Range<u64>) -> Result<f64, Unknown> {
        let mut bytes = 0.0;
        while let Some((page, share)) = self.first_in(range.clone())? {
            bytes += f64::from(share) * (range.end.min(page + self.page) - range.start.max(page)) as f64;
            range.start = page + self.page;
        }
        Ok(bytes)
    }

    fn load(&mut self, page: u64) -> Result<(), Unknown> {
        self.memory.shares(page, &mut self.shares)?;
        self.window = page..page + WINDOW_PAGES as u64 * self.page;
        self.is_empty = self.shares.iter().all(|&share| share == 0.0);
        Ok(())
    }
}
