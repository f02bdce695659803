//! Input through a mapped window that slides over the file, so that the pages behind the reader are released.

use std::fs::File;

use faultline_mapping::{FileMap, Purpose};

use super::Feed;
use super::descriptor::Extent;
use crate::error::{Result, TraceError};

/// The new bytes in each window.
const STRIDE: u64 = 32 << 20;
/// Windows start and end on multiples of this, so that the kernel can map large folios whole.
const ALIGNMENT: u64 = 2 << 20;

pub(super) struct Window {
    file: File,
    file_end: u64,
    map: FileMap,
    /// The file offsets of the mapping's first byte, of the first byte on show, and of the end of both.
    map_start: u64,
    start: u64,
    end: u64,
}

impl Window {
    /// Gives the file back if it cannot be mapped.
    pub(super) fn new(file: File, extent: Extent, _ahead: bool) -> Result<Self, (File, TraceError)> {
        match map(&file, extent.start, extent.start, extent.end) {
            Ok((map, map_start, end)) => {
                Ok(Self { file, file_end: extent.end, map, map_start, start: extent.start, end })
            }
            Err(error) => Err((file, error)),
        }
    }
}

/// Maps from `start` to a stride beyond `seen`. Gives the mapping with its first and last offsets.
fn map(file: &File, start: u64, seen: u64, file_end: u64) -> Result<(FileMap, u64, u64)> {
    let first = start - start % ALIGNMENT;
    let end = (seen - seen % ALIGNMENT + STRIDE).min(file_end);
    Ok((FileMap::new(file, first, (end - first) as usize, Purpose::Trace)?, first, end))
}

impl Feed for Window {
    fn bytes(&self) -> &[u8] {
        &self.map.bytes()[(self.start - self.map_start) as usize..]
    }

    fn advance(&mut self, keep: usize) -> Result<()> {
        self.check()?;
        let start = self.end - keep as u64;
        if self.end < self.file_end {
            (self.map, self.map_start, self.end) = map(&self.file, start, self.end, self.file_end)?;
        }
        self.start = start;
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // Within the page where the file now ends, lost bytes read as zeros without any signal.
        if self.map.is_cut_short() || self.file.metadata()?.len() < self.file_end {
            return Err(TraceError::CutShort { had: self.file_end, mapped: true });
        }
        Ok(())
    }
}
