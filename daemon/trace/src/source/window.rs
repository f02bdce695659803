//! Input through a mapped window that slides over the file, so that the pages behind the reader are released.

mod scout;

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;

use faultline_mapping::{FileMap, Purpose};

use self::scout::Scout;
use super::descriptor::Extent;
use super::{Feed, LOOKAHEAD};
use crate::error::{Result, TraceError};

/// The new bytes in each window.
const STRIDE: u64 = 32 << 20;
/// Windows start and end on multiples of this, so that the kernel can map large folios whole.
const ALIGNMENT: u64 = 2 << 20;

pub(super) struct SlidingMap {
    file: File,
    file_end: u64,
    current: Pane,
    /// The file offset of the first byte on show.
    start: u64,
    /// The pane after the current one, once a scout has been sent into it.
    next: Option<Pane>,
    /// Whether a scout may still be started. A file of one pane never needs one.
    may_scout: bool,
    scout: Option<Scout>,
}

/// One mapping, with the file offsets of its ends.
struct Pane {
    map: Arc<FileMap>,
    start: u64,
    end: u64,
    /// Whether it had yet to come from disk when it was mapped.
    is_cold: bool,
}

/// A part of a pane, which keeps that mapped.
pub(crate) struct MappedBytes(Arc<FileMap>, Range<usize>);

impl Deref for MappedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &in_place(&self.0)[self.1.clone()]
    }
}

fn in_place(map: &FileMap) -> &[u8] {
    // SAFETY: a trace is mapped only for `Reader::open_in_place`, whose caller answers for the file.
    unsafe { map.bytes() }
}

/// Reads a byte of each page that has just come from disk. A hypervisor may take a fault of its own at that, which the
/// guest cannot see, and which costs several times what parsing the page does. Here it has a phase of its own.
#[inline(never)]
fn first_read(map: &FileMap) {
    for byte in in_place(map).iter().step_by(faultline_host::page_size()) {
        std::hint::black_box(*byte);
    }
}

impl Pane {
    /// Maps from a little before `seen`, so that any bytes that the reader keeps are there, to a stride beyond.
    fn after(file: &File, seen: u64, file_end: u64) -> Result<Self> {
        let aligned = |offset: u64| offset - offset % ALIGNMENT;
        let (start, end) = (aligned(seen.saturating_sub(LOOKAHEAD as u64)), (aligned(seen) + STRIDE).min(file_end));
        let map = Arc::new(FileMap::new(file, start, (end - start) as usize, Purpose::Trace)?);
        Ok(Self { is_cold: map.ends_uncached(), map, start, end })
    }
}

impl SlidingMap {
    /// With `ahead`, a second thread takes the faults of the next pane. Gives the file back if it cannot be mapped.
    pub(super) fn new(file: File, extent: Extent, ahead: bool) -> Result<Self, (File, TraceError)> {
        let Extent { start, end: file_end } = extent;
        match Pane::after(&file, start, file_end) {
            Ok(current) => {
                if current.is_cold && ahead {
                    first_read(&current.map);
                }
                Ok(Self { file, file_end, current, start, next: None, may_scout: ahead, scout: None })
            }
            Err(error) => Err((file, error)),
        }
    }

    fn slide(&mut self) -> Result<()> {
        let after = |pane: &Pane| Pane::after(&self.file, pane.end, self.file_end);
        let next = self.next.take().map_or_else(|| after(&self.current), Ok)?;
        let more = next.end < self.file_end;
        if more && std::mem::take(&mut self.may_scout) {
            self.scout = Scout::start();
        }
        if more && self.scout.is_some() {
            // If it cannot be mapped now, that is tried again, and reported, when it is needed.
            self.next = after(&next).ok();
        }
        let behind = std::mem::replace(&mut self.current, next).map;
        if let Some(scout) = &self.scout {
            scout.send(behind, self.next.as_ref().map(|pane| (pane.map.clone(), pane.is_cold)));
        }
        // With no scout to keep the disk busy meanwhile, this would hold up the parsing.
        if self.current.is_cold && (self.may_scout || self.scout.is_some()) {
            first_read(&self.current.map);
        }
        Ok(())
    }
}

impl Feed for SlidingMap {
    fn bytes(&self) -> &[u8] {
        &in_place(&self.current.map)[(self.start - self.current.start) as usize..]
    }

    fn mapped(&self, range: Range<usize>) -> Option<MappedBytes> {
        let hidden = (self.start - self.current.start) as usize;
        Some(MappedBytes(self.current.map.clone(), hidden + range.start..hidden + range.end))
    }

    fn advance(&mut self, keep: usize) -> Result<()> {
        self.check()?;
        let start = self.current.end - keep as u64;
        if self.current.end < self.file_end {
            self.slide()?;
        }
        self.start = start;
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // Within the page where the file now ends, lost bytes read as zeros without any signal.
        if self.current.map.is_cut_short() || self.file.metadata()?.len() < self.file_end {
            return Err(TraceError::CutShort { had: self.file_end, mapped: true });
        }
        Ok(())
    }
}
