//! Writes a recording as the run goes on.
//!
//! Nothing is stored per sample or per event. Each slice of time holds sums and its few slowest events, all of bounded
//! size, and slices grow longer as the run does: an hour takes about 2,000 of them, and each doubling of that another
//! 1,250.

mod events;
mod held;
mod mappings;
mod payers;
mod sites;
mod stacks;

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::mem;
use std::time::Duration;

use events::EventSums;
use mappings::MappingNames;
use sites::SiteTracker;
use stacks::StackTable;

use super::format;
use super::model::{Chunk, Ending, Held, Provenance, Slice};
use faultline_account::outcome::RunResult;
use faultline_account::{Change, Event, Measurement, Mode, Sample, Samples};

pub use events::KEPT_FAULTS;
pub use stacks::CUT_CALLERS;

/// How long a finished slice waits for samples and events that are still on their way.
const LATENESS_NS: u64 = 400_000_000;
/// With more threads than this, only the recording's end lists them.
const MOST_SLICE_THREADS: usize = 16;
/// Events that may wait for the measurement that says which slice they belong to.
const MOST_WAITING: usize = 1 << 19;

/// How long the slice that starts at `start_ns` lasts.
fn slice_ns(start_ns: u64) -> u64 {
    (start_ns / 50).clamp(10_000_000, (start_ns / 1800).max(2_000_000_000))
}

/// A recording being written. Give it samples and events as they come, and a measurement every so often.
pub struct Recorder<W> {
    out: W,
    stacks: StackTable,
    names: MappingNames,
    sites: SiteTracker,
    waiting_events: Vec<Event>,
    /// With the recording's own stack numbers.
    waiting_samples: Vec<Sample>,
    open: Draft,
    /// Oldest first.
    finished: VecDeque<Draft>,
    latest: Option<(Measurement, Option<u64>)>,
    period_ns: u64,
    remarks: Vec<String>,
    /// The events dropped so far; `None` until there is word of events at all.
    dropped_events: Option<u64>,
    slices_written: u64,
}

/// A slice that can still be added to.
struct Draft {
    start_ns: u64,
    slice: Slice,
    samples: HashMap<(u32, u32), u32>,
    events: EventSums,
}

impl Draft {
    fn new(start_ns: u64) -> Self {
        Self { start_ns, slice: Slice::default(), samples: HashMap::new(), events: EventSums::new(slice_ns(start_ns)) }
    }
}

impl<W: Write> Recorder<W> {
    /// Begins a recording in `out`.
    pub fn new(mut out: W, provenance: Provenance) -> io::Result<Self> {
        format::write_header(&mut out)?;
        format::write_chunk(&mut out, &Chunk::Start(Box::new(provenance)))?;
        Ok(Self {
            out,
            stacks: StackTable::default(),
            names: MappingNames::default(),
            sites: SiteTracker::default(),
            waiting_events: Vec::new(),
            waiting_samples: Vec::new(),
            open: Draft::new(0),
            finished: VecDeque::new(),
            latest: None,
            period_ns: 0,
            remarks: Vec::new(),
            dropped_events: None,
            slices_written: 0,
        })
    }

    /// Adds a batch of samples.
    pub fn samples(&mut self, batch: Samples) {
        let mut is_sampled = vec![false; batch.stacks.len()];
        for sample in &batch.samples {
            is_sampled.get_mut(sample.stack as usize).into_iter().for_each(|is_sampled| *is_sampled = true);
        }
        let stacks = batch.stacks.iter().zip(is_sampled);
        let stacks =
            stacks.map(|(stack, is_sampled)| Some((self.stacks.add(stack, &batch.frames, is_sampled)?, stack.mode)));
        let stacks: Vec<Option<(u32, Mode)>> = stacks.collect();
        let stored = |stack: u32| stacks.get(stack as usize).copied().flatten();
        for sample in batch.samples {
            let Some((stack, mode)) = stored(sample.stack) else {
                self.open.slice.lost_samples += u64::from(sample.count);
                continue;
            };
            self.waiting_samples.push(Sample { stack, ..sample });
            if mode == Mode::Fault {
                self.sites.add_sample(Sample { stack, ..sample });
            }
        }
        for mut change in batch.mappings {
            match &mut change.change {
                Change::Mapped(..) => self.names.expect(change),
                Change::Called(call) => {
                    call.stack = call.stack.and_then(stored).map(|(stack, _)| stack);
                    self.sites.add_change(change);
                }
                Change::ForkedFrom(_) | Change::Ended => {
                    self.names.expect(change.clone());
                    self.sites.add_change(change);
                }
            }
        }
        batch.lost_calls.into_iter().for_each(|lost| self.sites.add_lost_calls(lost));
        batch.named_late.into_iter().for_each(|frame| self.stacks.rename(frame));
        self.open.slice.lost_samples += batch.lost;
        self.period_ns = batch.period_ns;
        self.remarks = batch.remarks;
    }

    /// Adds events. `dropped` counts those that were dropped since the run began.
    pub fn events(&mut self, events: &[Event], dropped: u64) {
        let before = self.dropped_events.unwrap_or(0);
        self.dropped_events = Some(dropped.max(before));
        *self.open.slice.dropped_events.get_or_insert(0) += dropped.saturating_sub(before);
        self.waiting_events.extend_from_slice(events);
        events.iter().for_each(|event| self.sites.add_event(event));
        if self.waiting_events.len() > MOST_WAITING {
            // The calls that go with the newer half may not be in yet.
            let until_ns = self.waiting_events[MOST_WAITING / 2].wall_ns;
            self.place(until_ns);
            self.sites.advance(self.origin_ns(), until_ns);
        }
    }

    /// Notes how much is resident now.
    pub fn resident(&mut self, bytes: Option<u64>) {
        self.open.slice.resident_bytes = self.open.slice.resident_bytes.max(bytes);
    }

    /// Notes the cumulative `measurement`, and writes the slices that are due.
    pub fn measure(&mut self, measurement: &Measurement, accesses: Option<u64>) -> io::Result<()> {
        let now_ns = measurement.span_ns;
        if now_ns <= self.open.start_ns {
            return Ok(());
        }
        self.latest = Some((measurement.clone(), accesses));
        self.place(now_ns);
        if now_ns - self.open.start_ns >= slice_ns(self.open.start_ns) {
            self.finish_slice();
        }
        while self.finished.front().is_some_and(|draft| now_ns - draft.slice.measurement.span_ns >= LATENESS_NS) {
            self.write_slice(false)?;
        }
        self.sites.advance(self.origin_ns(), now_ns.saturating_sub(LATENESS_NS));
        Ok(())
    }

    /// How long to leave between measurements, for slices as fine as the recording wants them now.
    pub fn pause(&self) -> Duration {
        Duration::from_nanos(slice_ns(self.open.start_ns).min(LATENESS_NS / 4))
    }

    /// Whether the file would already read as a partial recording.
    pub fn has_written(&self) -> bool {
        self.slices_written > 0
    }

    /// Writes all that is left, and the end.
    pub fn finish(mut self, ending: Ending) -> io::Result<W> {
        // A measurement taken as the run ended can reach a little past the final one.
        let end_ns = ending.measurement.span_ns;
        for draft in &mut self.finished {
            draft.slice.measurement.span_ns = draft.slice.measurement.span_ns.min(end_ns);
        }
        // A sliver of a slice would show as a spike in every rate, so the one before is stretched instead.
        let is_untouched = self.latest.as_ref().is_some_and(|(latest, _)| latest.span_ns == self.open.start_ns);
        let is_sliver = end_ns.saturating_sub(self.open.start_ns) < slice_ns(end_ns) / 2;
        if is_untouched
            && is_sliver
            && self.open.events.is_empty()
            && let Some(before) = self.finished.pop_back()
        {
            let sliver = mem::replace(&mut self.open, before).slice;
            let slice = &mut self.open.slice;
            slice.lost_samples += sliver.lost_samples;
            slice.dropped_events =
                slice.dropped_events.into_iter().chain(sliver.dropped_events).reduce(u64::saturating_add);
        }
        self.latest = Some((ending.measurement.clone(), ending.result.as_ref().and_then(RunResult::accesses)));
        self.place(u64::MAX);
        self.finish_slice();
        while !self.finished.is_empty() {
            self.write_slice(self.finished.len() == 1)?;
        }
        format::write_chunk(&mut self.out, &Chunk::End(Box::new(ending)))?;
        Ok(self.out)
    }

    fn origin_ns(&self) -> u64 {
        self.latest.as_ref().map_or(0, |(measurement, _)| measurement.origin_ns)
    }

    /// Adds what happened up to `until_ns` to its slice, or to the oldest that is not yet written.
    fn place(&mut self, until_ns: u64) {
        let origin_ns = self.origin_ns();
        let Self { finished, open, names, .. } = self;
        self.waiting_events.sort_by_key(|event| event.wall_ns);
        let due = self.waiting_events.partition_point(|event| event.wall_ns <= until_ns);
        for event in self.waiting_events.drain(..due) {
            names.advance(origin_ns.saturating_add(event.wall_ns).saturating_add(event.duration_ns));
            draft_at(finished, open, event.wall_ns).events.add(&event, names.of(&event));
        }
        // Without events nothing else would use up the changes.
        names.advance(origin_ns.saturating_add(until_ns).saturating_sub(LATENESS_NS));
        for sample in self.waiting_samples.extract_if(.., |sample| sample.time_ns.saturating_sub(origin_ns) <= until_ns)
        {
            let draft = draft_at(finished, open, sample.time_ns.saturating_sub(origin_ns));
            let count = draft.samples.entry((sample.tid, sample.stack)).or_default();
            *count = count.saturating_add(sample.count);
        }
    }

    fn finish_slice(&mut self) {
        let Some((mut measurement, accesses)) = self.latest.clone() else { return };
        if measurement.threads.len() > MOST_SLICE_THREADS {
            measurement.threads.clear();
        }
        let next = Draft::new(measurement.span_ns);
        let mut draft = mem::replace(&mut self.open, next);
        (draft.slice.measurement, draft.slice.accesses) = (measurement, accesses);
        self.finished.push_back(draft);
    }

    fn write_slice(&mut self, is_last: bool) -> io::Result<()> {
        let Some(Draft { mut slice, samples, events, .. }) = self.finished.pop_front() else { return Ok(()) };
        slice.period_ns = self.period_ns;
        slice.samples = self.stacks.bounded(samples);
        slice.dropped_events = slice.dropped_events.or(self.dropped_events.map(|_| 0));
        slice.remarks = self.remarks.iter().cloned().chain(self.stacks.remark()).collect();
        self.sites.advance(self.origin_ns(), if is_last { u64::MAX } else { slice.measurement.span_ns });
        slice.sites = Some(self.sites.take()).filter(|_| slice.dropped_events.is_some());
        if slice.measurement.bursts.as_ref().is_some_and(|bursts| bursts.gaps > 0) {
            // Pages were gained and given back unseen.
            slice.sites.iter_mut().for_each(|sites| sites.held = None);
        }
        // A peak can fall between two readings.
        let held = slice.sites.iter().flat_map(|sites| &sites.held).map(Held::peak_bytes).next();
        slice.resident_bytes = slice.resident_bytes.max(held);
        (slice.totals, slice.slowest, slice.heat) = events.finish();
        format::write_chunk(&mut self.out, &Chunk::Slice(Box::new((self.stacks.take_added(), slice))))?;
        self.slices_written += 1;
        Ok(())
    }
}

fn draft_at<'a>(finished: &'a mut VecDeque<Draft>, open: &'a mut Draft, time_ns: u64) -> &'a mut Draft {
    let index = finished.partition_point(|draft| draft.slice.measurement.span_ns < time_ns);
    finished.get_mut(index).unwrap_or(open)
}

/// `text`, cut to a length that no real name reaches.
fn shortened(text: &str) -> String {
    const MOST_BYTES: usize = 1024;
    if text.len() <= MOST_BYTES {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MOST_BYTES)])
    }
}
