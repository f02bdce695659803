//! The pages that were touched, and the object at each address of them.
//!
//! A page has a run of cells that hold objects' ids: one for each byte if it has several objects, and else the single cell
//! of its object. A mask picks between the two, so a look-up needs no branch.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::{Change, Layout, ObjectKey};
use crate::{HUGE_PAGE, PAGE};

pub(crate) type ObjectId = u32;

const AT_HAND: usize = 2048;
/// What these cost at worst, just after their tables have doubled.
const BYTES_PER_PAGE: usize = 72;
const BYTES_PER_OBJECT: usize = 256;

#[derive(Clone, Copy)]
struct Cells {
    first: u32,
    mask: u32,
}

impl Cells {
    #[inline(always)]
    fn of(self, address: u64) -> usize {
        (self.first + (address as u32 & self.mask)) as usize
    }
}

struct Page {
    /// `None` after the layout has changed here.
    cells: Option<Cells>,
    is_written: bool,
}

pub(crate) struct Objects {
    pub(crate) layout: Layout,
    /// Direct-mapped by page number, for reading and for writing.
    at_hand: Box<[[(u64, Cells); AT_HAND]; 2]>,
    pages: FxHashMap<u64, Page>,
    /// The pages that have cells, in order. It is kept from the first change on.
    with_cells: Option<BTreeSet<u64>>,
    cells: Vec<ObjectId>,
    /// The starts of runs of cells that no page has.
    spare: Vec<u32>,
    /// Each object's id, and its single cell.
    ids: FxHashMap<ObjectKey, (ObjectId, u32)>,
    /// Both by id.
    pub(crate) keys: Vec<ObjectKey>,
    pub(crate) accesses: Vec<u64>,
    /// The huge pages in which each object has a small page to itself.
    pub(crate) huge_pages: FxHashSet<(ObjectId, u64)>,
}

impl Objects {
    const NO_PAGE: u64 = u64::MAX;

    pub(super) fn new() -> Self {
        Self {
            layout: Layout::default(),
            at_hand: Box::new([[(Self::NO_PAGE, Cells { first: 0, mask: 0 }); AT_HAND]; 2]),
            pages: FxHashMap::default(),
            with_cells: None,
            cells: Vec::new(),
            spare: Vec::new(),
            ids: FxHashMap::default(),
            keys: Vec::new(),
            accesses: Vec::new(),
            huge_pages: FxHashSet::default(),
        }
    }

    /// A quicker [`Objects::count`], which does nothing unless the page is at hand.
    #[inline(always)]
    pub(super) fn counter(&mut self) -> impl FnMut(u64, bool, u64) -> Option<ObjectId> {
        let (at_hand, all_cells, counts) = (&*self.at_hand, &self.cells[..], &mut self.accesses[..]);
        #[inline(always)]
        move |address, is_store, accesses| {
            let (page, cells) = at_hand[usize::from(is_store)][(address / PAGE) as usize % AT_HAND];
            let object = (page == address / PAGE).then(|| all_cells[cells.of(address)])?;
            counts[object as usize] += accesses;
            Some(object)
        }
    }

    /// Adds `accesses` to the object at `address`. Gives that, and whether its page is touched for the first time.
    #[inline(never)]
    pub(super) fn count(&mut self, address: u64, is_store: bool, accesses: u64) -> (ObjectId, bool) {
        let number = address / PAGE;
        let entry = self.pages.entry(number);
        let is_first = matches!(entry, Entry::Vacant(_));
        let page = entry.or_insert(Page { cells: None, is_written: false });
        page.is_written |= is_store;
        let cells = page.cells.unwrap_or_else(|| self.give_cells(number));
        self.at_hand[usize::from(is_store)][number as usize % AT_HAND] = (number, cells);
        let object = self.cells[cells.of(address)];
        self.accesses[object as usize] += accesses;
        (object, is_first)
    }

    #[cold]
    fn give_cells(&mut self, number: u64) -> Cells {
        let (whole, huge_page) = (number * PAGE..(number * PAGE).saturating_add(PAGE), number * PAGE / HUGE_PAGE);
        let mut spans = self.layout.within(&whole);
        let lowest = spans.iter().rposition(|span| span.0 == whole);
        let below = spans.drain(..lowest.map_or(0, |lowest| lowest + 1)).next_back();
        let (below, single_cell) = self.id(below.map_or(ObjectKey::Unknown(huge_page), |span| span.1));
        let cells = if spans.is_empty() {
            self.huge_pages.insert((below, huge_page));
            Cells { first: single_cell, mask: 0 }
        } else {
            let first = self.spare.pop().unwrap_or_else(|| {
                self.cells.resize(self.cells.len() + PAGE as usize, 0);
                self.cells.len() as u32 - PAGE as u32
            });
            self.cells[first as usize..][..PAGE as usize].fill(below);
            for (span, key) in spans {
                let id = self.id(key).0;
                self.cells[first as usize..][(span.start - whole.start) as usize..(span.end - whole.start) as usize]
                    .fill(id);
            }
            Cells { first, mask: PAGE as u32 - 1 }
        };
        self.pages.entry(number).and_modify(|page| page.cells = Some(cells));
        self.with_cells.iter_mut().for_each(|pages| _ = pages.insert(number));
        cells
    }

    fn id(&mut self, key: ObjectKey) -> (ObjectId, u32) {
        *self.ids.entry(key).or_insert_with(|| {
            let id = self.keys.len() as ObjectId;
            self.keys.push(key);
            self.accesses.push(0);
            self.cells.push(id);
            (id, self.cells.len() as u32 - 1)
        })
    }

    pub(super) fn change(&mut self, change: &Change) {
        let range = self.layout.apply(change);
        let with_cells = self.with_cells.get_or_insert_with(|| self.pages.keys().copied().collect());
        for number in with_cells.extract_if(range.start / PAGE..range.end.div_ceil(PAGE), |_| true) {
            let cells = self.pages.get_mut(&number).and_then(|page| page.cells.take());
            self.spare.extend(cells.filter(|cells| cells.mask != 0).map(|cells| cells.first));
            self.at_hand.iter_mut().for_each(|side| side[number as usize % AT_HAND].0 = Self::NO_PAGE);
        }
    }

    pub(super) fn pages_written(&self) -> u64 {
        self.pages.values().filter(|page| page.is_written).count() as u64
    }

    /// The small pages that were touched in each huge one.
    pub(crate) fn pages_by_huge_page(&self) -> FxHashMap<u64, u64> {
        let mut counts = FxHashMap::default();
        self.pages.keys().for_each(|number| *counts.entry(number / (HUGE_PAGE / PAGE)).or_default() += 1);
        counts
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.pages.len() * BYTES_PER_PAGE + self.keys.len() * BYTES_PER_OBJECT + size_of_val(&self.cells[..])
    }
}
