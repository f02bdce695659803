//! The trace in pages of other sizes, as an emulator or a prover might choose them.

use faultline_mapping::Charge;
use faultline_trace::{Result, TraceError};
use rustc_hash::FxHashMap;

use super::software_tlb::SoftwareTlbs;
use crate::event::{Batch, Event, Model, charge_up_to};
use crate::{MAX_SEGMENTS, Options, PageSize, Segment, SoftwareTlbMisses};

const AT_HAND: usize = 1024;
const NO_PAGE: u64 = u64::MAX;
/// An entry of a hash table, just after that has doubled.
const BYTES_PER_ENTRY: usize = 64;

/// The counts for one size.
struct Paging {
    bits: u32,
    tlbs: SoftwareTlbs,
    /// For reading and for writing: some of the pages that this segment has counted.
    at_hand: Box<[[u64; AT_HAND]; 2]>,
    /// The last segments, counted from 1, in which each page was read and written.
    pages: FxHashMap<u64, [u32; 2]>,
    ended: Vec<Segment>,
    segment: Segment,
}

impl Paging {
    #[inline(always)]
    fn touch(&mut self, first: u64, last: u64, is_store: bool) {
        for page in first >> self.bits..(last >> self.bits) + 1 {
            self.tlbs.look_up(page);
            if std::mem::replace(&mut self.at_hand[usize::from(is_store)][page as usize % AT_HAND], page) != page {
                self.count(page, is_store);
            }
        }
    }

    #[inline(never)]
    fn count(&mut self, page: u64, is_store: bool) {
        let (now, used_in) = (self.ended.len() as u32 + 1, self.pages.entry(page).or_default());
        self.segment.pages += u64::from(!used_in.contains(&now));
        let is_new = std::mem::replace(&mut used_in[usize::from(is_store)], now) != now;
        *(if is_store { &mut self.segment.pages_dirtied } else { &mut self.segment.pages_read }) += u64::from(is_new);
    }

    fn end_segment(&mut self, accesses: u64) {
        self.ended.push(Segment { accesses, ..std::mem::take(&mut self.segment) });
        self.at_hand.as_flattened_mut().fill(NO_PAGE);
    }
}

/// Which bytes were accessed: a bit for each, in tiles of 512 bytes.
struct TouchedBytes {
    at_hand: Box<[(u64, u32); AT_HAND]>,
    tile_of: FxHashMap<u64, u32>,
    tiles: Vec<[u64; 8]>,
}

impl TouchedBytes {
    #[inline(always)]
    fn touch(&mut self, first: u64, last: u64) {
        for word in first / 64..last / 64 + 1 {
            let (number, tiles) = (word / 8, &mut self.tiles);
            let at_hand = &mut self.at_hand[number as usize % AT_HAND];
            if at_hand.0 != number {
                let add = || {
                    tiles.push([0; 8]);
                    tiles.len() as u32 - 1
                };
                *at_hand = (number, *self.tile_of.entry(number).or_insert_with(add));
            }
            let (low, high) = (first.max(word * 64) % 64, last.min(word * 64 + 63) % 64);
            tiles[at_hand.1 as usize][word as usize % 8] |= u64::MAX << low & u64::MAX >> (63 - high);
        }
    }
}

pub(crate) struct PageSizes {
    sizes: Vec<Paging>,
    bytes: TouchedBytes,
    /// The accesses in a segment, and those that the current one has had.
    segment: Option<u64>,
    accesses: u64,
    charge: Charge,
}

impl PageSizes {
    pub(crate) fn new(options: &Options) -> Self {
        let paging = |bytes: &u64| Paging {
            bits: bytes.ilog2(),
            tlbs: SoftwareTlbs::new(),
            at_hand: Box::new([[NO_PAGE; AT_HAND]; 2]),
            pages: FxHashMap::default(),
            ended: Vec::new(),
            segment: Segment::default(),
        };
        let at_hand = Box::new([(NO_PAGE, 0); AT_HAND]);
        Self {
            sizes: options.page_sizes.iter().map(paging).collect(),
            bytes: TouchedBytes { at_hand, tile_of: FxHashMap::default(), tiles: Vec::new() },
            segment: options.segment.map(u64::from),
            accesses: 0,
            charge: options.budget.empty_charge(),
        }
    }

    #[inline(always)]
    fn touch(&mut self, first: u64, last: u64, accesses: u64, is_store: bool) {
        self.bytes.touch(first, last);
        self.sizes.iter_mut().for_each(|paging| paging.touch(first, last, is_store));
        self.accesses += accesses;
    }

    /// Takes an event in which a segment ends. That is a whole record, since such a run has no plan.
    #[cold]
    fn touch_at_border(&mut self, event: Event) -> Result<()> {
        for (address, width) in event.pieces() {
            self.touch(address, address + (u64::from(width) - 1), 1, event.is_store());
            if Some(self.accesses) == self.segment {
                if self.sizes[0].ended.len() == MAX_SEGMENTS {
                    return Err(TraceError::Unsupported(format!(
                        "it has more than {MAX_SEGMENTS} segments of that length"
                    )));
                }
                self.end_segment();
            }
        }
        Ok(())
    }

    fn end_segment(&mut self) {
        let accesses = std::mem::take(&mut self.accesses);
        self.sizes.iter_mut().for_each(|paging| paging.end_segment(accesses));
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        let entries: usize = self.sizes.iter().map(|paging| paging.pages.len() + paging.ended.len()).sum();
        charge_up_to(&mut self.charge, (entries + 3 * self.bytes.tiles.len()) * BYTES_PER_ENTRY)
    }

    pub(crate) fn finish(mut self) -> Vec<PageSize> {
        if self.segment.is_some() && self.accesses > 0 {
            self.end_segment();
        }
        let touched: u64 = self.bytes.tiles.as_flattened().iter().map(|word| u64::from(word.count_ones())).sum();
        let result = |paging: Paging| PageSize {
            bytes: 1 << paging.bits,
            pages: paging.pages.len() as u64,
            pages_written: paging.pages.values().filter(|used_in| used_in[1] != 0).count() as u64,
            wasted_bytes: ((paging.pages.len() as u64) << paging.bits) - touched,
            software_tlb: paging.tlbs.misses().map(|(entries, misses)| SoftwareTlbMisses { entries, misses }).collect(),
            segments: paging.ended,
        };
        self.sizes.into_iter().map(result).collect()
    }
}

impl Model for PageSizes {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        for &event in batch.events() {
            let Some(last) = event.last()? else { continue };
            if self.accesses + event.accesses() < self.segment.unwrap_or(u64::MAX) {
                self.touch(event.address, last, event.accesses(), event.is_store());
            } else {
                self.touch_at_border(event)?;
            }
            if event.reach > u8::MAX.into() {
                self.keep_to_budget()?;
            }
        }
        self.keep_to_budget()
    }
}
