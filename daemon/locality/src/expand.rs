//! Turns a trace into events.
//!
//! A block of a packed trace is planned at its first run: its sites are looked up, and its fetches joined by cache line.
//! A run then only adds variables to the plan's addresses, and counts once. Other formats go a record at a time, and so
//! does a run in which the range or a segment ends.

use std::ops::Range;

use faultline_mapping::Charge;
use faultline_trace::packed::{Defined, Kind, Note, Record, Stretch};
use faultline_trace::{Reader, Result, TraceError};

use crate::cache::TLB_WAYS;
use crate::event::{Batch, Event, NO_SITE, Site, charge_up_to};
use crate::names::Names;
use crate::pipeline::Pipeline;
use crate::wide::with_wide_instructions;
use crate::{Options, PAGE, RecordCounts, Width};

/// Events are written this many at a time, which spares most branches on their count.
const GROUP: usize = 4;
/// A block with more events goes a record at a time.
const MOST_PLANNED: usize = 1024;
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

/// Events whose addresses are still to have a variable added.
#[derive(Clone, Copy, Default)]
struct Group {
    events: [Event; GROUP],
    variables: [u32; GROUP],
}

#[derive(Clone, Copy)]
struct Plan {
    first_group: u32,
    events: u32,
    first_variable: u32,
    variables: u32,
    /// [`Plan::NONE`] has more than any run is allowed.
    accesses: u32,
    /// The site that it leaves for what follows.
    last_site: Site,
    /// Whether it has data before its first fetch. It is then planned for when no fetch came before it.
    leads_with_data: bool,
    is_tried: bool,
    runs: u64,
}

impl Plan {
    const NONE: Self = Self {
        first_group: 0,
        events: 0,
        first_variable: 0,
        variables: 0,
        accesses: u32::MAX,
        last_site: NO_SITE,
        leads_with_data: false,
        is_tried: false,
        runs: 0,
    };
}

/// The plans of the known blocks, by their numbers.
#[derive(Default)]
struct Plans {
    generation: u64,
    plans: Vec<Plan>,
    groups: Vec<Group>,
    /// The block, kind, size and site of each planned record.
    records: Vec<(u32, Kind, u32, Site)>,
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
    line_bytes: u64,
    /// Whether no model needs the order of fetches and data but for an LRU TLB.
    joins_across_data: bool,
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
            line_bytes: options.caches.l1.line_bytes(),
            joins_across_data: !options.with_sequence && options.page_sizes.is_empty(),
            site: NO_SITE,
            plans: Plans::default(),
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
                self.plan(number, defined);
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

    #[cold]
    fn plan(&mut self, number: usize, Defined { block, first_variable, accesses }: &Defined) {
        self.plans.plans[number].is_tried = true;
        let steps = block.steps();
        if steps.is_empty() || steps.iter().any(|step| step.kind == Kind::Fetch && step.address.variable != 0) {
            return;
        }
        let (mut events, mut site): (Vec<(Event, u32)>, _) = (Vec::new(), NO_SITE);
        for step in steps {
            let record = Record { kind: step.kind, address: step.address.offset, size: step.size.into() };
            if step.kind == Kind::Fetch {
                site = self.names.site(record.address);
            }
            self.plans.records.push((number as u32, step.kind, step.size, site));
            let event = Event::new(record, record.accesses(), site);
            match (step.kind, usize::from(step.address.variable)) {
                (Kind::Fetch, _) if self.accesses_of(record) == 0 => {}
                (Kind::Fetch, _) if event.is_within(PAGE) => self.add_fetch(record, site, &mut events),
                (_, 0) => events.push((event, 0)),
                (_, variable) => events.push((event, (first_variable + variable - 1) as u32)),
            }
        }
        if events.len() > MOST_PLANNED {
            return;
        } else if self.joins_across_data {
            self.join_across_data(&mut events);
        }
        self.plans.plans[number] = Plan {
            first_group: self.plans.groups.len() as u32,
            events: events.len() as u32,
            first_variable: *first_variable as u32,
            variables: block.variables() as u32,
            accesses: *accesses as u32,
            last_site: site,
            leads_with_data: steps[0].kind != Kind::Fetch,
            is_tried: true,
            runs: 0,
        };
        self.plans.groups.extend(events.chunks(GROUP).map(|events| {
            let mut group = Group::default();
            (0..).zip(events).for_each(|(lane, &planned)| (group.events[lane], group.variables[lane]) = planned);
            group
        }));
    }

    /// Adds a fetch that lies in one page, as an event for each line. It joins one that ends where it starts.
    fn add_fetch(&self, Record { kind, mut address, mut size }: Record, site: Site, events: &mut Vec<(Event, u32)>) {
        let mut accesses = Record { kind, address, size }.accesses();
        while size > 0 {
            let part = size.min(self.line_bytes - address % self.line_bytes);
            match events.last_mut().filter(|(before, _)| self.leads_to(*before, address)) {
                Some((before, _)) => before.extend(part, accesses),
                None => events.push((Event::new(Record { kind, address, size: part }, accesses, site), 0)),
            }
            (address, size, accesses) = (address.wrapping_add(part), size - part, 0);
        }
    }

    /// Whether `before` is a fetch that ends at `address`, and in its line.
    fn leads_to(&self, before: Event, address: u64) -> bool {
        let goes_on = before.address.wrapping_add(u64::from(before.reach) + 1) == address;
        before.is_fetch() && before.is_within(self.line_bytes) && goes_on && !address.is_multiple_of(self.line_bytes)
    }

    /// Joins fetches of one line despite the data between them, where another fetch from their page follows soon.
    ///
    /// No count changes. The cache for code sees no data. In the TLB, too few pages come in between for that of the code
    /// to be replaced, and the fetch that follows puts it in its right place again.
    fn join_across_data(&self, events: &mut Vec<(Event, u32)>) {
        let fetches: Vec<usize> = (0..events.len()).filter(|&index| events[index].0.is_fetch()).collect();
        let Some((&first, later)) = fetches.split_first() else { return };
        let (mut kept, mut is_joined) = (first, vec![false; events.len()]);
        for pair in later.windows(2) {
            let (fetch, next) = (events[pair[0]].0, events[pair[1]].0);
            let is_followed = next.address / PAGE == fetch.address / PAGE && pair[1] - kept <= TLB_WAYS as usize;
            if is_followed && fetch.is_within(self.line_bytes) && self.leads_to(events[kept].0, fetch.address) {
                events[kept].0.extend(u64::from(fetch.reach) + 1, fetch.accesses());
                is_joined[pair[0]] = true;
            } else {
                kept = pair[0];
            }
        }
        let mut is_joined = is_joined.into_iter();
        events.retain(|_| is_joined.next() == Some(false));
    }

    /// Counts what the plans have run, and forgets them.
    fn retire_plans(&mut self) {
        let Plans { plans, records, .. } = std::mem::take(&mut self.plans);
        for (number, kind, size, site) in records {
            self.tally.add(kind, size.into(), site, plans[number as usize].runs);
        }
    }
}
