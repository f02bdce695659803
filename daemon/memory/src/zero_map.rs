//! The pages that were written but hold only zeros: a sparse bitmap, one cache line for 512 neighbouring pages.

use faultline_mapping::{Block, Charge, MapError, Mapper, Purpose, Thp, registry};

use crate::page::Page;
use crate::table::Linear;

const LINE_BYTES: usize = 64;
const LINE_PAGES: u64 = 8 * LINE_BYTES as u64;
const BLOCK_BYTES: usize = 2 << 20;
/// The budget is charged this much at a time.
const STEP: usize = 4096;

#[derive(Debug)]
pub(crate) struct ZeroMap {
    /// From a group of pages to one more than its line's offset in the blocks. Made when the first bit is set.
    index: Option<Linear>,
    blocks: Vec<Block>,
    used: usize,
    /// The latest group and its offset, since zeros are mostly stored in runs.
    recent: Option<(u64, usize)>,
    pages: u64,
    charge: Charge,
    mapper: Mapper,
}

impl ZeroMap {
    pub(crate) fn new(mapper: &Mapper) -> Self {
        let charge = mapper.budget().empty_charge();
        Self { index: None, blocks: Vec::new(), used: 0, recent: None, pages: 0, charge, mapper: mapper.clone() }
    }

    #[inline]
    fn line(&self, page: Page) -> Option<usize> {
        let group = page.0 / LINE_PAGES;
        match self.recent {
            Some((recent, line)) if recent == group => Some(line),
            _ => Some(self.index.as_ref()?.get(group)? as usize - 1),
        }
    }

    /// The block, the byte in it and the bit of `page`, whose line is at `line`.
    #[inline]
    fn locate(line: usize, page: Page) -> (usize, usize, u8) {
        (line / BLOCK_BYTES, line % BLOCK_BYTES + (page.0 % LINE_PAGES / 8) as usize, 1 << (page.0 % 8))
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
            None => self.add_line(page.0 / LINE_PAGES)?,
        };
        self.recent = Some((page.0 / LINE_PAGES, line));
        let (block, byte, bit) = Self::locate(line, page);
        let byte = &mut self.blocks[block][byte];
        self.pages += u64::from(*byte & bit == 0);
        *byte |= bit;
        Ok(())
    }

    fn add_line(&mut self, group: u64) -> Result<usize, MapError> {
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
        index.set(group, line as u64 + 1);
        Ok(line)
    }

    /// Whether `page` was in the map.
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

    /// Every page in the map, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Page> {
        self.index.iter().flat_map(Linear::iter).flat_map(move |(group, line)| {
            (group * LINE_PAGES..(group + 1) * LINE_PAGES)
                .map(Page)
                .filter(move |&page| self.is_set(line as usize - 1, page))
        })
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = registry::Range> {
        self.blocks.iter().map(Block::range).chain(self.index.as_ref().and_then(|index| index.storage().range()))
    }
}

impl Drop for ZeroMap {
    fn drop(&mut self) {
        if let Some(last) = self.blocks.pop() {
            // SAFETY: bits are set only in lines that `add_line` handed out, which all lie before `used`.
            unsafe { last.free_with_clean_tail(self.used - self.blocks.len() * BLOCK_BYTES) };
        }
    }
}
