//! What a trace would do to caches and TLBs, and which code and data are behind it.
//!
//! [`inspect`] makes one pass, in memory that grows with the pages and the code and not with the accesses. `expand`
//! turns the trace into batches of events, a block at a time. Each of the `models` takes every batch, on a thread of its
//! own. `names` follows the trace's notes, and at the end `tables` adds the counts up by function, line and object.

mod cache;
mod event;
mod expand;
mod inspection;
mod models;
mod names;
mod pipeline;
mod plan;
mod tables;
mod wide;

use std::num::NonZeroU64;

use faultline_mapping::Budget;
use faultline_trace::{Reader, Result, TraceError};

pub use self::cache::{CacheCounts, CacheShape, TlbMisses, simulate_tlb};
use self::event::Model;
use self::expand::Expander;
pub use self::inspection::{
    Bucket, Caches, CodeCosts, CodeLocation, Costs, HotPage, HugePages, Inspection, Level, Misses, Object, ObjectKind,
    PageCacheRate, PageSequence, PageSize, RecordCounts, Segment, SoftwareTlbMisses, Width,
};
use self::models::{CacheLab, Hierarchy, PageSizes, Sequence};
pub use self::names::GuestElf;

/// The small page, to which all counts of pages refer unless they name another size.
pub const PAGE: u64 = 4 << 10;
/// The huge page.
pub const HUGE_PAGE: u64 = 2 << 20;
/// The most segments that a trace may be cut into.
pub const MAX_SEGMENTS: usize = 1 << 20;

/// What to simulate, and over which part of the trace.
#[derive(Default)]
pub struct Options {
    /// The shapes of the caches.
    pub caches: Caches,
    /// A further cache, which follows the cache lab's rule.
    pub lab_cache: Option<CacheShape>,
    /// Further sizes of page to count with, in bytes. Each is a power of two.
    pub page_sizes: Vec<u64>,
    /// The accesses in a segment, for each of which those pages are counted anew.
    pub segment: Option<NonZeroU64>,
    /// Whether to find the [`PageSequence`], which is the dearest part.
    pub with_sequence: bool,
    /// Files that name a guest's code and data.
    pub elves: Vec<GuestElf>,
    /// The accesses to leave out at the start.
    pub skip: u64,
    /// The most accesses to look at.
    pub take: Option<u64>,
    /// Whether to start no thread.
    pub is_alone: bool,
    /// What the tables of pages and code are charged to.
    pub budget: Budget,
}

/// Reads a newly opened trace to its end, or until its stop flag is set, and calls `progress` now and then.
pub fn inspect(reader: &mut Reader, options: &Options, progress: &mut dyn FnMut(&Reader)) -> Result<Inspection> {
    let mut hierarchy = Hierarchy::new(options.caches, &options.budget);
    let mut sequence = options.with_sequence.then(|| Sequence::new(&options.budget));
    let mut page_sizes = (!options.page_sizes.is_empty()).then(|| PageSizes::new(options));
    let mut lab = options.lab_cache.map(CacheLab::new);
    let mut models: Vec<&mut dyn Model> = vec![&mut hierarchy];
    models.extend(sequence.as_mut().map(|model| model as &mut dyn Model));
    models.extend(page_sizes.as_mut().map(|model| model as &mut dyn Model));
    models.extend(lab.as_mut().map(|model| model as &mut dyn Model));

    let (tally, names, partial) = pipeline::run(models, options.is_alone, |pipeline| {
        let mut expander = Expander::new(reader, options, pipeline)?;
        let partial = loop {
            match expander.step(reader) {
                Ok(true) => progress(reader),
                Ok(false) => break !expander.is_full() && reader.is_cut_off(),
                Err(TraceError::Interrupted) => break true,
                Err(error) => return Err(error),
            }
        };
        expander.finish().map(|(tally, names)| (tally, names, partial))
    })?;

    let loads: u64 = tally.widths.iter().map(|width| width.loads).sum();
    let stores: u64 = tally.widths.iter().map(|width| width.stores).sum();
    let accesses = loads + stores;
    let (pages, pages_written) = hierarchy.pages();
    let tables = tables::of(&hierarchy, &tally.site_accesses, &names);
    let total = tables.total;
    Ok(Inspection {
        format: reader.format(),
        partial,
        records: tally.records,
        accesses,
        loads,
        stores,
        widths: tally.widths.to_vec(),
        pages,
        pages_written,
        sequence: sequence.map(|sequence| sequence.finish(accesses)),
        tlb: TlbMisses::of(accesses, [total.tlb_misses_4k, total.tlb_misses_2m], !partial),
        cache: lab.map(CacheLab::finish),
        caches: options.caches,
        misses: Misses {
            fetch_l1: total.fetch_l1_misses,
            data_l1: total.l1_misses - total.fetch_l1_misses,
            last_level: total.last_level_misses,
        },
        functions: tables.functions,
        lines: tables.lines,
        instructions: tables.instructions,
        objects: tables.objects,
        page_sizes: page_sizes.map(PageSizes::finish).unwrap_or_default(),
        remarks: names.remarks(tally.records.fetches),
        total,
        code: tables.code,
        timeline: hierarchy.into_timeline(),
    })
}
