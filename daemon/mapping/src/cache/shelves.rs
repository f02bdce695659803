//! Freed blocks, shelved by kind, with constant-time access to a fitting one and to the oldest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::reservation::Reservation;
use crate::{Purpose, Thp};

/// The smallest mapping is 2^21 bytes. A shorter block lives in one, of which it touches only its own part.
const SMALLEST_CLASS: u32 = 21;
/// Capacities run up to 2^46 bytes, half of a 47-bit address space.
const CLASSES: usize = 26;
const THP_SETTINGS: usize = 4;
/// A block may serve a request up to this many classes smaller: at most a quarter of its capacity.
const REACH: usize = 2;

/// What must agree for one block to stand in for another. Advice sticks to a mapping, so it is part of this.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    pub(super) purpose: Purpose,
    thp: Thp,
    class: usize,
}

impl Kind {
    /// `None` if `len` is more than any mapping can hold.
    pub(crate) fn new(purpose: Purpose, thp: Thp, len: usize) -> Option<Self> {
        let class = len.checked_next_power_of_two()?.ilog2().saturating_sub(SMALLEST_CLASS) as usize;
        (class < CLASSES).then_some(Self { purpose, thp, class })
    }

    pub(crate) fn capacity(self) -> usize {
        1 << (SMALLEST_CLASS as usize + self.class)
    }

    fn shelf(self) -> usize {
        self.thp as usize * CLASSES + self.class
    }
}

/// The mapping of a block.
#[derive(Clone, Debug)]
pub(crate) struct Spare {
    pub(crate) kind: Kind,
    pub(crate) memory: Arc<Reservation>,
    /// Bytes from here on are zero.
    pub(crate) dirty: usize,
}

impl Spare {
    pub(super) fn bytes(&self) -> u64 {
        self.memory.len() as u64
    }
}

/// The spare blocks of one purpose. Each shelf is in order of arrival, and there is a fixed number of shelves.
/// They are put up when the first block arrives.
#[derive(Debug, Default)]
pub(super) struct Shelves {
    shelves: Vec<VecDeque<(Instant, Spare)>>,
    pub(super) bytes: u64,
    pub(super) blocks: usize,
}

impl Shelves {
    pub(super) fn put(&mut self, spare: Spare, now: Instant) {
        self.shelves.resize_with(THP_SETTINGS * CLASSES, VecDeque::new);
        self.bytes += spare.bytes();
        self.blocks += 1;
        self.shelves[spare.kind.shelf()].push_back((now, spare));
    }

    /// The newest of the smallest blocks that can serve `kind`. Taking the newest lets a surplus grow old.
    pub(super) fn take(&mut self, kind: Kind) -> Option<Spare> {
        let reach = REACH.min(CLASSES - 1 - kind.class);
        let (_, spare) =
            self.shelves.get_mut(kind.shelf()..=kind.shelf() + reach)?.iter_mut().find_map(VecDeque::pop_back)?;
        Some(self.leaving(spare))
    }

    /// The oldest block, if `due` holds for the time at which it arrived.
    pub(super) fn take_oldest(&mut self, due: impl FnOnce(Instant) -> bool) -> Option<Spare> {
        let shelf = self.shelves.iter_mut().filter(|shelf| !shelf.is_empty()).min_by_key(|shelf| shelf[0].0)?;
        let (_, spare) = shelf.pop_front_if(|(since, _)| due(*since))?;
        Some(self.leaving(spare))
    }

    fn leaving(&mut self, spare: Spare) -> Spare {
        self.bytes -= spare.bytes();
        self.blocks -= 1;
        spare
    }
}

/// [`Shelves`] for every purpose, under one byte budget.
#[derive(Debug, Default)]
pub(super) struct Layer(pub(super) [Shelves; Purpose::ALL.len()]);

impl Layer {
    pub(super) fn of(&mut self, purpose: Purpose) -> &mut Shelves {
        &mut self.0[purpose as usize]
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(|shelves| shelves.bytes).sum()
    }

    pub(super) fn blocks(&self) -> usize {
        self.0.iter().map(|shelves| shelves.blocks).sum()
    }

    /// Keeps `spare` within `budget` and returns what had to go: its purpose's oldest blocks, or itself.
    ///
    /// A purpose may fill whatever the others do not hold, except that guest pages, tables and buffers each have a
    /// sixteenth kept free for them. So none evicts another, and none is shut out.
    pub(super) fn admit(&mut self, spare: Spare, budget: u64, now: Instant) -> Vec<Spare> {
        let purpose = spare.kind.purpose;
        let held = |other: Purpose| {
            let floor =
                if matches!(other, Purpose::Guest | Purpose::Table | Purpose::Buffer) { budget / 16 } else { 0 };
            self.0[other as usize].bytes.max(floor)
        };
        let room = budget.saturating_sub(Purpose::ALL.into_iter().filter(|&other| other != purpose).map(held).sum());
        if spare.bytes() > room {
            return vec![spare];
        }
        let shelves = self.of(purpose);
        let mut evicted = Vec::new();
        while shelves.bytes + spare.bytes() > room {
            evicted.extend(shelves.take_oldest(|_| true));
        }
        shelves.put(spare, now);
        evicted
    }

    /// Removes every block whose time of arrival is `due`.
    pub(super) fn take_due(&mut self, due: impl Fn(Instant) -> bool) -> Vec<Spare> {
        let due = &due;
        self.0.iter_mut().flat_map(|shelves| std::iter::from_fn(move || shelves.take_oldest(due))).collect()
    }
}
