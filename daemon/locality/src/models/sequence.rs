//! The order in which pages are used: runs, reuse distances and the hottest pages.

use std::cmp::Reverse;

use faultline_mapping::{Budget, Charge};
use faultline_trace::Result;

use super::reuse::Recency;
use super::software_tlb::SoftwareTlbs;
use crate::event::{Batch, Event, Model, charge_up_to};
use crate::wide::with_wide_instructions;
use crate::{Bucket, HotPage, PAGE, PageCacheRate, PageSequence};

const HOTTEST: usize = 10;
/// What a page costs here at worst, just after the tables have doubled.
const BYTES_PER_PAGE: usize = 128;

/// Counts in buckets 0, 1, 2 to 3, 4 to 7, and so on.
struct Histogram([u64; 65]);

impl Histogram {
    #[inline(always)]
    fn add(&mut self, value: u64, times: u64) {
        self.0[(u64::BITS - value.leading_zeros()) as usize] += times;
    }

    fn buckets(&self) -> Vec<Bucket> {
        let bucket = |(bits, &count): (usize, &u64)| {
            let max = ((1u128 << bits) - 1) as u64;
            (count > 0).then_some(Bucket { min: max.div_ceil(2), max, count })
        };
        self.0.iter().enumerate().filter_map(bucket).collect()
    }
}

struct Page {
    number: u64,
    /// Its loads and its stores.
    accesses: [u64; 2],
    is_written: bool,
}

/// The page of the last access, and how many in a row it has had.
#[derive(Clone, Copy)]
struct Run {
    page: u64,
    length: u64,
}

pub(crate) struct Sequence {
    straddles: u64,
    unwritten_loads: u64,
    recency: Recency,
    /// By their ids in `recency`.
    pages: Vec<Page>,
    run: Run,
    run_lengths: Histogram,
    /// Its first bucket means nothing until the end, since an event of several accesses is counted once.
    reuse_distances: Histogram,
    page_caches: SoftwareTlbs,
    charge: Charge,
}

impl Sequence {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self {
            straddles: 0,
            unwritten_loads: 0,
            recency: Recency::new(),
            pages: Vec::new(),
            run: Run { page: u64::MAX, length: 0 },
            run_lengths: Histogram([0; 65]),
            reuse_distances: Histogram([0; 65]),
            page_caches: SoftwareTlbs::new(),
            charge: budget.empty_charge(),
        }
    }

    #[inline(always)]
    fn events(&mut self, events: &[Event]) -> Result<Run> {
        let mut run = self.run;
        for event in events {
            run = if event.is_within(PAGE) {
                self.access(run, event.address / PAGE, event.accesses(), event.is_store())
            } else {
                self.access_across_pages(run, event)?
            };
        }
        Ok(run)
    }

    /// Counts `accesses` that start in the page `number`.
    #[inline(always)]
    fn access(&mut self, run: Run, number: u64, accesses: u64, is_store: bool) -> Run {
        self.page_caches.look_up(number);
        let page = self.touch(number, is_store);
        page.accesses[usize::from(is_store)] += accesses;
        self.unwritten_loads += accesses * u64::from(!page.is_written);
        // Code and data take turns too unevenly for a branch.
        let goes_on = number == run.page;
        self.run_lengths.add(run.length, (!goes_on).into());
        Run { page: number, length: run.length * u64::from(goes_on) + accesses }
    }

    #[inline(always)]
    fn touch(&mut self, number: u64, is_store: bool) -> &mut Page {
        let (id, distance) = self.recency.touch(number);
        match distance {
            Some(distance) => self.reuse_distances.add(distance, 1),
            None => self.pages.push(Page { number, accesses: [0; 2], is_written: false }),
        }
        let page = &mut self.pages[id as usize];
        page.is_written |= is_store;
        page
    }

    #[inline(never)]
    fn access_across_pages(&mut self, mut run: Run, event: &Event) -> Result<Run> {
        if event.last()?.is_some() {
            for (address, width) in event.pieces() {
                run = self.access(run, address / PAGE, 1, event.is_store());
                if address % PAGE + u64::from(width) > PAGE {
                    self.straddles += 1;
                    self.touch(address / PAGE + 1, event.is_store());
                }
            }
        }
        Ok(run)
    }

    pub(crate) fn finish(mut self, accesses: u64) -> PageSequence {
        self.run_lengths.add(self.run.length, 1);
        // The run before the first access is none.
        self.run_lengths.0[0] = 0;
        let distant: u64 = self.reuse_distances.0[1..].iter().sum();
        self.reuse_distances.0[0] = accesses + self.straddles - self.pages.len() as u64 - distant;
        let rate = |(entries, misses)| PageCacheRate {
            entries,
            hits: accesses - misses,
            hit_rate: (accesses > 0).then(|| (accesses - misses) as f64 / accesses as f64),
        };
        self.pages.sort_unstable_by_key(|page| (Reverse(page.accesses[0] + page.accesses[1]), page.number));
        let hot = |&Page { number, accesses: [loads, stores], .. }| HotPage { address: number * PAGE, loads, stores };
        PageSequence {
            straddles: self.straddles,
            page_transitions: self.run_lengths.0.iter().sum::<u64>().saturating_sub(1),
            unwritten_loads: self.unwritten_loads,
            run_lengths: self.run_lengths.buckets(),
            reuse_distances: self.reuse_distances.buckets(),
            hottest_pages: self.pages.iter().take(HOTTEST).filter(|page| page.accesses != [0; 2]).map(hot).collect(),
            page_caches: self.page_caches.misses().map(rate).collect(),
        }
    }
}

impl Model for Sequence {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        self.run = with_wide_instructions(
            #[inline(always)]
            || self.events(batch.events()),
        )?;
        charge_up_to(&mut self.charge, self.pages.len() * BYTES_PER_PAGE)
    }
}
