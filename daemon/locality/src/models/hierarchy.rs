//! A processor's caches and TLB, with each miss put down to an instruction and an object.

use faultline_mapping::{Budget, Charge};
use faultline_trace::Result;
use rustc_hash::FxHashMap;

use super::objects::{ObjectId, Objects};
use crate::cache::Cache;
use crate::event::{Batch, Event, Model, Site, charge_up_to};
use crate::wide::with_wide_instructions;
use crate::{Caches, Costs, HUGE_PAGE, PAGE};

const MOST_MOMENTS: u64 = 512;
/// With its place in the index, just after both have doubled.
const BYTES_PER_PAIR: usize = 176;

/// The misses of one instruction on one object. Accesses are counted elsewhere.
pub(crate) struct Pair {
    pub(crate) site: Site,
    pub(crate) object: ObjectId,
    pub(crate) costs: Costs,
}

pub(crate) struct Hierarchy {
    /// For data, and for code.
    l1: [Cache; 2],
    line_bits: u32,
    last_level: Cache,
    tlbs: [Cache; 2],
    pub(crate) objects: Objects,
    pub(crate) pairs: Vec<Pair>,
    pair_of: FxHashMap<(Site, ObjectId), u32>,
    /// By site: the object that it last missed, and that pair. Code has its own, since it takes turns with the data.
    last_pairs: Vec<[Option<(ObjectId, u32)>; 2]>,
    total: Costs,
    /// The totals so far, about `accesses_per_moment` apart.
    timeline: Vec<Costs>,
    accesses_per_moment: u64,
    charge: Charge,
}

impl Hierarchy {
    pub(crate) fn new(caches: Caches, budget: &Budget) -> Self {
        Self {
            l1: [caches.l1; 2].map(Cache::new),
            line_bits: caches.l1.line_bytes().ilog2(),
            last_level: Cache::new(caches.last_level),
            tlbs: Cache::tlbs(),
            objects: Objects::new(),
            pairs: Vec::new(),
            pair_of: FxHashMap::default(),
            last_pairs: Vec::new(),
            total: Costs::default(),
            timeline: Vec::new(),
            accesses_per_moment: 1,
            charge: budget.empty_charge(),
        }
    }

    /// The pages touched, and those written.
    pub(crate) fn pages(&self) -> (u64, u64) {
        (self.total.first_touches, self.objects.pages_written())
    }

    pub(crate) fn into_timeline(mut self) -> Vec<Costs> {
        self.timeline.pop_if(|last| last.accesses == self.total.accesses);
        self.timeline.push(self.total);
        self.timeline
    }

    fn events(&mut self, events: &[Event]) -> Result<()> {
        with_wide_instructions(
            #[inline(always)]
            || {
                let mut events = events.iter();
                while let Some(&event) = self.pass_hits(&mut events) {
                    self.event(event)?;
                }
                Ok(())
            },
        )
    }

    /// Most events go to a known page, and to the line and the pages that their sets used last. This counts those, and
    /// gives the first that does not.
    #[inline(always)]
    fn pass_hits<'a>(&mut self, events: &mut std::slice::Iter<'a, Event>) -> Option<&'a Event> {
        let (line_bits, l1, tlbs) = (self.line_bits, &self.l1, &self.tlbs);
        let mut counter = self.objects.counter();
        loop {
            let event = events.next()?;
            let address = event.address;
            let is_hit = event.is_within(1 << line_bits)
                && l1[usize::from(event.is_fetch())].is_latest(address >> line_bits)
                && tlbs[0].is_latest(address / PAGE)
                && tlbs[1].is_latest(address / HUGE_PAGE);
            if !is_hit || counter(address, event.is_store(), event.accesses()).is_none() {
                return Some(event);
            }
        }
    }

    #[inline(always)]
    fn event(&mut self, event: Event) -> Result<()> {
        self.line(event, event.address, event.accesses());
        if !event.is_within(1 << self.line_bits) {
            let Some(last) = event.last()? else { return Ok(()) };
            for line in (event.address >> self.line_bits) + 1..=last >> self.line_bits {
                self.line(event, line << self.line_bits, 0);
            }
            self.keep_to_budget()?;
        }
        Ok(())
    }

    /// Does the part of `event` that starts at `address` and lies in its line.
    #[inline(always)]
    fn line(&mut self, event: Event, address: u64, accesses: u64) {
        if event.is_empty() {
            return;
        }
        let at_hand = self.objects.counter()(address, event.is_store(), accesses);
        let (object, is_first) = match at_hand {
            Some(object) => (object, false),
            None => self.objects.count(address, event.is_store(), accesses),
        };
        let misses = |cache: &mut Cache, line| !cache.is_latest(line) && cache.misses(line);
        let misses_l1 = misses(&mut self.l1[usize::from(event.is_fetch())], address >> self.line_bits);
        let misses_4k = misses(&mut self.tlbs[0], address / PAGE);
        let misses_2m = misses(&mut self.tlbs[1], address / HUGE_PAGE);
        if misses_l1 | misses_4k | misses_2m | is_first {
            let costs = Costs {
                accesses: 0,
                first_touches: is_first.into(),
                l1_misses: misses_l1.into(),
                fetch_l1_misses: (misses_l1 && event.is_fetch()).into(),
                last_level_misses: if misses_l1 { self.fill_line(address) } else { 0 },
                tlb_misses_4k: misses_4k.into(),
                tlb_misses_2m: misses_2m.into(),
            };
            self.total += costs;
            *self.costs_of(event, object) += costs;
        }
    }

    /// Asks the last level for the first-level line of `address`, and gives its misses.
    #[inline(always)]
    fn fill_line(&mut self, address: u64) -> u64 {
        let (within, bits) = ((1 << self.line_bits) - 1, self.last_level.shape.line_bytes().ilog2());
        let lines = (address & !within) >> bits..((address | within) >> bits) + 1;
        lines.filter(|&line| self.last_level.misses(line)).count() as u64
    }

    #[inline(always)]
    fn costs_of(&mut self, event: Event, object: ObjectId) -> &mut Costs {
        let (site, pairs) = (event.site, &mut self.pairs);
        let last = &mut self.last_pairs[site as usize][usize::from(event.is_fetch())];
        let pair = last.filter(|last| last.0 == object).map(|last| last.1).unwrap_or_else(|| {
            *self.pair_of.entry((site, object)).or_insert_with(|| {
                pairs.push(Pair { site, object, costs: Costs::default() });
                pairs.len() as u32 - 1
            })
        });
        *last = Some((object, pair));
        &mut pairs[pair as usize].costs
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        let bytes = self.objects.held_bytes() + self.pairs.len() * BYTES_PER_PAIR;
        if bytes as u64 > self.charge.bytes() { charge_up_to(&mut self.charge, bytes) } else { Ok(()) }
    }

    fn add_moment(&mut self) {
        let period = |moment: &Costs, length: u64| moment.accesses / length;
        while period(&self.total, self.accesses_per_moment) > MOST_MOMENTS {
            self.accesses_per_moment *= 2;
            self.timeline.dedup_by_key(|moment| period(moment, self.accesses_per_moment));
            self.timeline.retain(|moment| period(moment, self.accesses_per_moment) > 0);
        }
        let last = self.timeline.last().copied().unwrap_or_default();
        if period(&self.total, self.accesses_per_moment) > period(&last, self.accesses_per_moment) {
            self.timeline.push(self.total);
        }
    }
}

impl Model for Hierarchy {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        self.last_pairs.resize(batch.sites, [None; 2]);
        let mut done = 0;
        for (before, change) in &batch.changes {
            self.events(&batch.events()[done..*before])?;
            self.objects.change(change);
            done = *before;
        }
        self.events(&batch.events()[done..])?;
        self.total.accesses = batch.accesses;
        self.add_moment();
        self.keep_to_budget()
    }
}
