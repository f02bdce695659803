//! Turns a trace into events.
//!
//! A run of a packed trace's block only adds variables to the addresses in its plan, and counts once. Other formats go a
//! record at a time, and so does a run in which the range or a segment ends.

use std::ops::Range;

use faultline_mapping::Charge;
use faultline_trace::packed::{Kind, Note, Record, Stretch};
use faultline_trace::{Reader, Result, TraceError};

use crate::event::{Batch, Event, NO_SITE, Site, charge_up_to};
use crate::names::Names;
use crate::pipeline::Pipeline;
use crate::plan::{GROUP, MOST_PLANNED, Plan, Plans};
use crate::wide::with_wide_instructions;
use crate::{Options, RecordCounts, Width};

/// A batch has at most this share of the accesses before it, so that a short trace has a timeline too.
const BATCH_SHARE: u64 = 256;
const MOST_CHANGES: usize = 1024;
/// With its places in the tables of names.
const BYTES_PER_SITE: usize = 128;

/// What is counted without a model.
pub(crate) struct Tally {
    pub(crate) records: RecordCounts,
    pub(crate) widths: [Width; 4],
    pub(crate) site_accesses: Vec<u64>,
    skips_fetches: bool,
}

impl Tally {
    #[inline]
    fn add(&mut self, kind: Kind, size: u64, site: Site, times: u64) {
        let RecordCounts { fetches, loads, stores } = &mut self.records;
        *[fetches, loads, stores][kind as usize] += times;
        if kind == Kind::Fetch && self.skips_fetches {
            return;
        }
        if self.site_accesses.len() <= site as usize {
            self.site_accesses.resize(site as usize + 1, 0);
        }
        for (width, count) in self.widths.iter_mut().zip([size & 1, size >> 1 & 1, size >> 2 & 1, size >> 3]) {
            *(if kind == Kind::Store { &mut width.stores } else { &mut width.loads }) += count * times;
            self.site_accesses[site as usize] += count * times;
        }
    }
}

pub(crate) struct Expander<'a> {
    pipeline: Pipeline<'a>,
    batch: Batch,
    /// The batch is sent once it has this many events.
    limit: usize,
    /// The accesses so far, and those of them to look at.
    position: u64,
    range: Range<u64>,
    segment: Option<u64>,
    site: Site,
    plans: Plans,
    names: Names,
    tally: Tally,
    charge: Charge,
    /// An error from within a callback of the reader.
    failure: Option<TraceError>,
}

impl<'a> Expander<'a> {
    pub(crate) fn new(reader: &mut Reader, options: &Options, pipeline: Pipeline<'a>) -> Result<Self> {
        let mut expander = Self {
            pipeline,
            batch: Batch::default(),
            limit: 0,
            position: 0,
            range: options.skip..options.take.map_or(u64::MAX, |take| options.skip.saturating_add(take)),
            segment: options.segment.map(u64::from),
            site: NO_SITE,
            plans: Plans::new(options, reader.skips_fetches()),
            names: Names::default(),
            tally: Tally {
                records: RecordCounts::default(),
                widths: [1, 2, 4, 8].map(|bytes| Width { bytes, loads: 0, stores: 0 }),
                site_accesses: Vec::new(),
                skips_fetches: reader.skips_fetches(),
            },
            charge: options.budget.empty_charge(),
            failure: None,
        };
        expander.start_batch();
        for elf in &options.elves {
            expander.batch.changes.extend(expander.names.add_guest(elf, reader.format()).map(|change| (0, change)));
        }
        expander.position = reader.seek(options.skip)?;
        reader.runs().into_iter().flat_map(|runs| runs.take_passed_notes()).for_each(|note| expander.note(&note));
        Ok(expander)
    }

    /// Whether the range has ended.
    pub(crate) fn is_full(&self) -> bool {
        self.position >= self.range.end
    }

    /// Expands a bounded part, and gives false once the range or the trace has ended.
    pub(crate) fn step(&mut self, reader: &mut Reader) -> Result<bool> {
        let more = match reader.runs() {
            Some(runs) => runs.next_stretch(|stretch| self.stretch(stretch)).map(|taken| taken.is_some()),
            None => reader.next_records(|record| self.record(record)),
        };
        self.failure.take().map_or(Ok(()), Err)?;
        charge_up_to(&mut self.charge, self.names.sites() * BYTES_PER_SITE)?;
        // What is wrong with the trace after the range is no matter.
        if self.is_full() { Ok(false) } else { more }
    }

    pub(crate) fn finish(mut self) -> Result<(Tally, Names)> {
        self.retire_plans();
        self.send();
        self.failure.map_or(Ok((self.tally, self.names)), Err)
    }

    fn start_batch(&mut self) {
        let share = self.position.saturating_sub(self.range.start) / BATCH_SHARE;
        self.limit = (share as usize).clamp(1, self.pipeline.batch_events());
        self.batch.room.resize(self.limit + MOST_PLANNED + GROUP, Event::default());
        self.batch.changes.clear();
        self.batch.filled = 0;
    }

    #[cold]
    fn send(&mut self) {
        self.batch.sites = self.names.sites();
        self.batch.accesses = self.position.clamp(self.range.start, self.range.end) - self.range.start;
        if self.failure.is_none() {
            match self.pipeline.send(std::mem::take(&mut self.batch)) {
                Ok(next) => self.batch = next,
                Err(error) => self.failure = Some(error),
            }
        }
        self.start_batch();
    }

    fn note(&mut self, note: &Note) {
        let filled = self.batch.filled;
        self.names.follow(note, |change| self.batch.changes.push((filled, change)));
        if self.batch.changes.len() >= MOST_CHANGES {
            self.send();
        }
    }

    /// The accesses that `record` makes.
    #[inline]
    fn accesses_of(&self, record: Record) -> u64 {
        if record.kind == Kind::Fetch && self.tally.skips_fetches { 0 } else { record.accesses() }
    }

    #[inline]
    fn record(&mut self, mut record: Record) {
        if record.kind == Kind::Fetch {
            self.site = self.names.site(record.address);
        }
        let (start, mut accesses) = (self.position, self.accesses_of(record));
        self.position += accesses;
        if !self.range.contains(&start) || self.position > self.range.end {
            let mut inside = record.pieces().zip(start..self.position).filter(|(_, at)| self.range.contains(at));
            let Some(((address, width), _)) = inside.next() else { return };
            let size = inside.map(|((_, width), _)| u64::from(width)).sum::<u64>() + u64::from(width);
            record = Record { address, size, ..record };
            accesses = record.accesses();
        }
        self.tally.add(record.kind, record.size, self.site, 1);
        if accesses > 0 || record.kind != Kind::Fetch {
            self.batch.room[self.batch.filled] = Event::new(record, accesses, self.site);
            self.batch.filled += 1;
            if self.batch.filled >= self.limit {
                self.send();
            }
        }
    }

    fn stretch(&mut self, stretch: &mut Stretch<'_>) {
        if self.plans.generation != stretch.generation {
            self.retire_plans();
            self.plans.generation = stretch.generation;
        }
        self.plans.plans.resize(stretch.blocks.len(), Plan::NONE);
        loop {
            with_wide_instructions(
                #[inline(always)]
                || self.planned_runs(stretch),
            );
            if self.batch.filled >= self.limit {
                self.send();
                continue;
            }
            let next = stretch.numbers.block(0).and_then(|number| Some((number, stretch.blocks.get(number)?)));
            if let Some((number, defined)) = next.filter(|&(number, _)| !self.plans.plans[number].is_tried) {
                self.plans.add(number, defined, &mut self.names);
                continue;
            }
            let Some((_, block, variables)) = stretch.next_run() else { return };
            block.note().into_iter().for_each(|note| self.note(note));
            for step in block.steps() {
                self.record(Record { kind: step.kind, address: step.address.of(variables), size: step.size.into() });
            }
            if self.is_full() {
                return;
            }
        }
    }

    /// The accesses from here to the end of the range or the segment. Outside the range there are none.
    fn accesses_to_border(&self) -> u64 {
        let Some(done) = self.position.checked_sub(self.range.start) else { return 0 };
        let to_end = self.range.end.saturating_sub(self.position);
        self.segment.map_or(to_end, |segment| to_end.min(segment - done % segment))
    }

    /// Takes runs until one has no plan or reaches a border, or the batch is full.
    #[inline(always)]
    fn planned_runs(&mut self, stretch: &mut Stretch<'_>) {
        let allowed = self.accesses_to_border().min(u32::MAX.into()) as u32;
        let (mut left, mut numbers, mut filled, mut site) = (allowed, stretch.numbers, self.batch.filled, self.site);
        let (plans, groups, room) = (&mut self.plans.plans[..], &self.plans.groups[..], &mut self.batch.room[..]);
        let (variables, limit) = (&mut *stretch.variables, self.limit);
        while let Some(plan) = numbers.block(0).and_then(|number| plans.get_mut(number)) {
            let is_stopped = (plan.accesses >= left) | (filled >= limit) | plan.leads_with_data & (site != NO_SITE);
            if is_stopped || !numbers.pass(variables, plan.first_variable as usize, plan.variables as usize) {
                break;
            }
            let planned = &groups[plan.first_group as usize..][..(plan.events as usize).div_ceil(GROUP)];
            for (out, group) in room[filled..].as_chunks_mut::<GROUP>().0.iter_mut().zip(planned) {
                for ((out, event), variable) in out.iter_mut().zip(group.events).zip(group.variables) {
                    *out = event.moved_by(variables[variable as usize]);
                }
            }
            (filled, left, plan.runs) = (filled + plan.events as usize, left - plan.accesses, plan.runs + 1);
            site = plan.last_site;
        }
        (stretch.numbers, self.batch.filled, self.site) = (numbers, filled, site);
        stretch.position = stretch.position.wrapping_add((allowed - left).into());
        self.position += u64::from(allowed - left);
    }

    /// Counts what the plans have run, and forgets them.
    fn retire_plans(&mut self) {
        self.plans.retire(|kind, size, site, runs| self.tally.add(kind, size, site, runs));
    }
}
