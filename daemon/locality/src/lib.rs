//! What a trace does, found in one pass and in memory that grows only with the pages touched.

mod cache;
mod reuse;

use std::cmp::Reverse;

use faultline_mapping::Budget;
use faultline_trace::packed::{Kind, Record};
use faultline_trace::{Format, Reader, Result, TraceError};
use serde::{Serialize, Serializer};

use self::cache::{Cache, Tlb};
pub use self::cache::{CacheCounts, CacheShape, TlbMisses, simulate_tlb};
use self::reuse::Recency;

const PAGE_BITS: u32 = 12;
const HOTTEST: usize = 10;
const PAGE_CACHE_ENTRIES: [usize; 7] = [1, 16, 64, 256, 1024, 4096, 65536];
/// What a page costs here at worst, just after the tables have doubled.
const BYTES_PER_PAGE: u64 = 128;
/// Keeps page ids and time slots within 32 bits.
const MAX_PAGES: usize = 1 << 30;

/// The statistics of a trace. But for `records` and `cache`, they count accesses as a replay makes them, and pages
/// of 4 KiB. An access belongs to the page of its first byte.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The format that was read.
    pub format: Format,
    /// Whether the stop flag ended the pass early, or the trace is cut off.
    pub partial: bool,
    /// The records as the file has them.
    pub records: RecordCounts,
    /// The accesses that a replay makes.
    pub accesses: u64,
    /// Those that load, fetches included.
    pub loads: u64,
    /// Those that store.
    pub stores: u64,
    /// The accesses of each width.
    pub widths: Vec<Width>,
    /// Accesses that lie in two pages.
    pub straddles: u64,
    /// Pages that hold any accessed byte.
    pub pages: u64,
    /// Pages that hold any stored byte.
    pub pages_written: u64,
    /// Accesses to another page than the access before.
    pub page_transitions: u64,
    /// Loads from a page in which nothing had been stored.
    pub unwritten_loads: u64,
    /// Runs of accesses to one page, by their length.
    pub run_lengths: Vec<Bucket>,
    /// Uses of a page after its first, by how many other pages came since the last. A straddle uses two pages.
    pub reuse_distances: Vec<Bucket>,
    /// The ten pages with most accesses.
    pub hottest_pages: Vec<HotPage>,
    /// How direct-mapped page caches of several sizes would do.
    pub page_caches: Vec<PageCacheRate>,
    /// How a TLB would do.
    pub tlb: TlbMisses,
    /// How the cache that was asked for would do, on the first byte of each data record.
    pub cache: Option<CacheCounts>,
}

/// Records as the file has them, before any is cut or dropped. A modify is a load and a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RecordCounts {
    /// Instruction fetches.
    pub fetches: u64,
    /// Data loads.
    pub loads: u64,
    /// Data stores.
    pub stores: u64,
}

impl RecordCounts {
    fn add(&mut self, kind: Kind) {
        match kind {
            Kind::Fetch => self.fetches += 1,
            Kind::Load => self.loads += 1,
            Kind::Store => self.stores += 1,
        }
    }
}

/// The accesses of one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Width {
    /// 1, 2, 4 or 8.
    pub bytes: u8,
    /// Loads of that width.
    pub loads: u64,
    /// Stores of that width.
    pub stores: u64,
}

/// How many values lay in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bucket {
    /// The least value of the range.
    pub min: u64,
    /// The greatest.
    pub max: u64,
    /// The values in it.
    pub count: u64,
}

/// A page and its accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct HotPage {
    /// The page's first byte. JSON has it as a hexadecimal string, since its numbers do not hold 64 bits everywhere.
    #[serde(serialize_with = "hexadecimal")]
    pub address: u64,
    /// Loads from it.
    pub loads: u64,
    /// Stores to it.
    pub stores: u64,
}

fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

/// A page cache indexed by the low bits of the page number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PageCacheRate {
    /// Its size.
    pub entries: u64,
    /// Accesses that found their page in it.
    pub hits: u64,
    /// Their share, from 0 to 1; `None` without accesses.
    pub hit_rate: Option<f64>,
}

/// Reads a newly opened trace to its end, or until its stop flag is set, and calls `progress` now and then.
/// The tables of pages are charged to `budget`.
pub fn inspect(
    reader: &mut Reader,
    cache: Option<CacheShape>,
    budget: &Budget,
    mut progress: impl FnMut(&Reader),
) -> Result<Inspection> {
    let mut pass = Pass::new(cache, reader.skips_fetches());
    let mut charge = budget.empty_charge();
    loop {
        match reader.next_records(|record| pass.record(record)) {
            Ok(true) => progress(reader),
            Ok(false) => return Ok(pass.finish(reader.format(), reader.is_cut_off())),
            Err(TraceError::Interrupted) => return Ok(pass.finish(reader.format(), true)),
            Err(error) => return Err(error),
        }
        if pass.pages.len() > MAX_PAGES {
            return Err(TraceError::Unsupported(format!("it touches more than the limit of {MAX_PAGES} pages")));
        }
        charge.grow(pass.pages.len() as u64 * BYTES_PER_PAGE - charge.bytes())?;
    }
}

/// Counts in buckets 0, 1, 2 to 3, 4 to 7, and so on.
struct Histogram([u64; 65]);

impl Histogram {
    fn add(&mut self, value: u64) {
        self.0[(u64::BITS - value.leading_zeros()) as usize] += 1;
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
    uses: HotPage,
    written: bool,
}

struct Pass {
    skip_fetches: bool,
    records: RecordCounts,
    widths: [Width; 4],
    straddles: u64,
    unwritten_loads: u64,
    recency: Recency,
    /// By their ids in `recency`.
    pages: Vec<Page>,
    /// The page of the last access, and how many in a row it has had.
    run: (u64, u64),
    run_lengths: Histogram,
    reuse_distances: Histogram,
    /// The tags and the misses of each page cache.
    page_caches: [(Vec<u64>, u64); PAGE_CACHE_ENTRIES.len()],
    tlb: Tlb,
    cache: Option<Cache>,
}

impl Pass {
    /// No page has this number.
    const NO_PAGE: u64 = u64::MAX;

    fn new(cache: Option<CacheShape>, skip_fetches: bool) -> Self {
        Self {
            skip_fetches,
            records: RecordCounts::default(),
            widths: [1, 2, 4, 8].map(|bytes| Width { bytes, loads: 0, stores: 0 }),
            straddles: 0,
            unwritten_loads: 0,
            recency: Recency::default(),
            pages: Vec::new(),
            run: (Self::NO_PAGE, 0),
            run_lengths: Histogram([0; 65]),
            reuse_distances: Histogram([0; 65]),
            page_caches: PAGE_CACHE_ENTRIES.map(|entries| (vec![Self::NO_PAGE; entries], 0)),
            tlb: Tlb::new(),
            cache: cache.map(Cache::new),
        }
    }

    #[inline]
    fn record(&mut self, record: Record) {
        self.records.add(record.kind);
        match (record.kind, &mut self.cache) {
            (Kind::Fetch, _) if self.skip_fetches => return,
            (Kind::Load | Kind::Store, Some(cache)) => cache.look_up(record.address),
            _ => {}
        }
        record.pieces().for_each(|(address, width)| self.access(address, width, record.kind == Kind::Store));
    }

    #[inline]
    fn access(&mut self, address: u64, width: u8, is_store: bool) {
        let (loads, stores) = (u64::from(!is_store), u64::from(is_store));
        let counts = &mut self.widths[width.ilog2() as usize];
        (counts.loads, counts.stores) = (counts.loads + loads, counts.stores + stores);
        self.tlb.look_up(address);

        let number = address >> PAGE_BITS;
        if number != self.run.0 {
            self.start_run(number);
        }
        self.run.1 += 1;
        let page = self.touch(number, is_store);
        (page.uses.loads, page.uses.stores) = (page.uses.loads + loads, page.uses.stores + stores);
        self.unwritten_loads += u64::from(!page.written);
        if (address + (u64::from(width) - 1)) >> PAGE_BITS != number {
            self.straddles += 1;
            self.touch(number + 1, is_store);
        }
    }

    /// Within a run every page cache hits, so they need a look only here.
    fn start_run(&mut self, number: u64) {
        self.end_run();
        self.run = (number, 0);
        for (tags, misses) in &mut self.page_caches {
            let index = number as usize & (tags.len() - 1);
            *misses += u64::from(std::mem::replace(&mut tags[index], number) != number);
        }
    }

    fn end_run(&mut self) {
        if self.run.1 > 0 {
            self.run_lengths.add(self.run.1);
        }
    }

    #[inline]
    fn touch(&mut self, number: u64, is_store: bool) -> &mut Page {
        let (id, distance) = self.recency.touch(number);
        match distance {
            Some(distance) => self.reuse_distances.add(distance),
            None => self
                .pages
                .push(Page { uses: HotPage { address: number << PAGE_BITS, loads: 0, stores: 0 }, written: false }),
        }
        let page = &mut self.pages[id as usize];
        page.written |= is_store;
        page
    }

    fn finish(mut self, format: Format, partial: bool) -> Inspection {
        self.end_run();
        let loads: u64 = self.widths.iter().map(|width| width.loads).sum();
        let stores: u64 = self.widths.iter().map(|width| width.stores).sum();
        let accesses = loads + stores;
        let rate = |(tags, misses): &(Vec<u64>, u64)| PageCacheRate {
            entries: tags.len() as u64,
            hits: accesses - misses,
            hit_rate: (accesses > 0).then(|| (accesses - misses) as f64 / accesses as f64),
        };
        self.pages.sort_unstable_by_key(|page| (Reverse(page.uses.loads + page.uses.stores), page.uses.address));
        let hottest = self.pages.iter().map(|page| page.uses).take(HOTTEST);
        Inspection {
            format,
            partial,
            records: self.records,
            accesses,
            loads,
            stores,
            widths: self.widths.to_vec(),
            straddles: self.straddles,
            pages: self.pages.len() as u64,
            pages_written: self.pages.iter().filter(|page| page.written).count() as u64,
            page_transitions: self.run_lengths.0.iter().sum::<u64>().saturating_sub(1),
            unwritten_loads: self.unwritten_loads,
            run_lengths: self.run_lengths.buckets(),
            reuse_distances: self.reuse_distances.buckets(),
            hottest_pages: hottest.filter(|page| page.loads + page.stores > 0).collect(),
            page_caches: self.page_caches.iter().map(rate).collect(),
            tlb: self.tlb.misses(!partial),
            cache: self.cache.map(|cache| cache.counts),
        }
    }
}
