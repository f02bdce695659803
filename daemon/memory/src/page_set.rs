//! A set of pages: a sparse bitmap, with one cache line for each region.

use faultline_mapping::{Block, Charge, MapError, Mapper, Purpose, Thp, registry};

use crate::page::{Page, REGION_PAGES};
use crate::table::Linear;

const LINE_BYTES: usize = REGION_PAGES as usize / 8;
const BLOCK_BYTES: usize = 2 << 20;
/// The budget is charged this much at a time.
const STEP: usize = 4096;

#[derive(Debug)]
pub(crate) struct PageSet {
    /// From a region to one more than its line's offset in the blocks. Made when the first bit is set.
    index: Option<Linear>,
    blocks: Vec<Block>,
    used: usize,
    /// The latest region and its offset, since pages mostly come in runs.
    recent: Option<(u64, usize)>,
    pages: u64,
    charge: Charge,
    mapper: Mapper,
}

impl PageSet {
    pub(crate) fn new(mapper: &Mapper) -> Self {
        let charge = mapper.budget().empty_charge();
        Self { index: None, blocks: Vec::new(), used: 0, recent: None, pages: 0, charge, mapper: mapper.clone() }
    }

    #[inline]
    fn line(&self, page: Page) -> Option<usize> {
        let region = page.0 / REGION_PAGES;
        match self.recent {
            Some((recent, line)) if recent == region => Some(line),
            _ => Some(self.index.as_ref()?.get(region)? as usize - 1),
        }
    }

    /// The block, the byte in it and the bit of `page`, whose line is at `line`.
    #[inline]
    fn locate(line: usize, page: Page) -> (usize, usize, u8) {
        (line / BLOCK_BYTES, line % BLOCK_BYTES + (page.0 % REGION_PAGES / 8) as usize, 1 << (page.0 % 8))
    }

    #[inline]
    fn is_set(&self, line: usize, page: Page) -> bool {
        let (block, byte, bit) = Self::locate(line, page);
        self.blocks[block][byte] & bit != 0
    }

    #[inline]
    pub(crate) fn contains(&self, page: Page) -> bool {
        self.line(page).is_some_and(|line| self.is_set(line, page))
    }

    #[inline]
    pub(crate) fn insert(&mut self, page: Page) -> Result<(), MapError> {
        let line = match self.line(page) {
            Some(line) => line,
            None => self.add_line(page.0 / REGION_PAGES)?,
        };
        self.recent = Some((page.0 / REGION_PAGES, line));
        let (block, byte, bit) = Self::locate(line, page);
        let byte = &mut self.blocks[block][byte];
        self.pages += u64::from(*byte & bit == 0);
        *byte |= bit;
        Ok(())
    }

    fn add_line(&mut self, region: u64) -> Result<usize, MapError> {
        let index = match &mut self.index {
            Some(index) => index,
            none => none.insert(Linear::new(&self.mapper, Thp::None)?),
        };
        index.reserve()?;
        if self.used == self.blocks.len() * BLOCK_BYTES {
            self.blocks.push(self.mapper.reserve(Purpose::Table, BLOCK_BYTES, Thp::None)?);
        }
        if self.used as u64 == self.charge.bytes() {
            self.charge.grow(STEP as u64)?;
        }
        let line = self.used;
        self.used += LINE_BYTES;
        index.set(region, line as u64 + 1);
        Ok(line)
    }

    /// Whether `page` was in the set.
    pub(crate) fn remove(&mut self, page: Page) -> bool {
        let Some((block, byte, bit)) = self.line(page).map(|line| Self::locate(line, page)) else { return false };
        let byte = &mut self.blocks[block][byte];
        let found = *byte & bit != 0;
        *byte &= !bit;
        self.pages -= u64::from(found);
        found
    }

    pub(crate) fn pages(&self) -> u64 {
        self.pages
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.charge.bytes() + self.index.as_ref().map_or(0, |index| index.storage().size() as u64)
    }

    /// Every page in the set, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Page> {
        self.index.iter().flat_map(Linear::iter).flat_map(move |(region, line)| {
            (region * REGION_PAGES..(region + 1) * REGION_PAGES)
                .map(Page)
                .filter(move |&page| self.is_set(line as usize - 1, page))
        })
    }

    /// Empties the set, and gives its pages in ascending order. The lines stay charged, for the next ones.
    pub(crate) fn take(&mut self) -> Vec<Page> {
        let Some(index) = &mut self.index else { return Vec::new() };
        index.shrink();
        let mut lines: Vec<(u64, u64)> = index.iter().collect();
        lines.sort_unstable();
        index.remove_all(lines.iter().map(|&(region, _)| region));
        let mut pages = Vec::with_capacity(self.pages as usize);
        for (region, line) in lines {
            let (block, byte, _) = Self::locate(line as usize - 1, Page::first_of(region));
            let words = self.blocks[block][byte..][..LINE_BYTES].as_chunks_mut().0;
            for (first, word) in (Page::first_of(region).0..).step_by(64).zip(words) {
                let mut bits = u64::from_le_bytes(std::mem::take(word));
                while bits != 0 {
                    pages.push(Page(first + u64::from(bits.trailing_zeros())));
                    bits &= bits - 1;
                }
            }
        }
        (self.used, self.recent, self.pages) = (0, None, 0);
        pages
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = registry::Range> {
        self.blocks.iter().map(Block::range).chain(self.index.as_ref().and_then(|index| index.storage().range()))
    }
}

impl Drop for PageSet {
    fn drop(&mut self) {
        if let Some(last) = self.blocks.pop() {
            // SAFETY: bits are set only in lines that `add_line` handed out, which all lie before `used`.
            unsafe { last.free_with_clean_tail(self.used.saturating_sub(self.blocks.len() * BLOCK_BYTES)) };
        }
    }
}
