//! All of a recording, or a stretch of its time.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::counts::apportion;
use crate::model::{SampleCount, Slice, StoredStack};
use crate::new_rules::shared;
use crate::reader::Recording;
use crate::recorder::CUT_CALLERS;
use faultline_account::outcome::RunResult;
use faultline_account::text::{count, duration, percent};
use faultline_account::{Account, EventKind, Faults, Group, MappingPurpose, Measurement, Row, Thread, ThreadRole};

/// A recording that starts later than this after the measurement joined a run that was already being measured.
const LATE_NS: u64 = 200_000_000;

/// A range of time that holds nothing.
#[derive(Debug, thiserror::Error)]
#[error("the range holds nothing: the recording runs from 0 to {}", duration(*.end_ns))]
pub struct RangeError {
    end_ns: u64,
}

/// Whole slices of a recording, and their account.
pub struct TimeRange<'a> {
    /// All of the recording.
    pub recording: &'a Recording,
    /// Never empty.
    pub slices: &'a [Slice],
    /// The slice before the first.
    pub before: Option<&'a Slice>,
    /// From the start of measuring.
    pub range_ns: Range<u64>,
    /// What was measured in this time.
    pub measurement: Measurement,
}

/// A slice, with its own part of the cumulative figures.
pub struct SliceDelta<'a> {
    /// As it is stored.
    pub slice: &'a Slice,
    /// From the start of measuring.
    pub range_ns: Range<u64>,
    /// How far the virtual clock ran.
    pub virtual_ns: Option<u64>,
    /// Where its time went.
    pub account: Account,
    /// Its page faults.
    pub faults: Option<u64>,
    /// What a replay did in it.
    pub accesses: Option<u64>,
}

impl Recording {
    /// The whole recording.
    pub fn all(&self) -> TimeRange<'_> {
        TimeRange::new(self, 0..self.slices.len())
    }

    /// The slices that overlap `range_ns`, which counts from the start of measuring.
    pub fn range(&self, range_ns: Range<u64>) -> Result<TimeRange<'_>, RangeError> {
        let first = self.slices.partition_point(|slice| slice.measurement.span_ns <= range_ns.start);
        let first = if range_ns.start == 0 { 0 } else { first };
        let end = self.slices.partition_point(|slice| slice.measurement.span_ns < range_ns.end) + 1;
        if range_ns.is_empty() || first == self.slices.len() {
            return Err(RangeError { end_ns: self.all().range_ns.end });
        }
        Ok(TimeRange::new(self, first..end.min(self.slices.len())))
    }

    /// What the recorded threads are for, which decides what the shares are of.
    fn role(&self) -> Option<ThreadRole> {
        let at_end = self.ending.iter().map(|ending| &ending.measurement);
        let mut measurements = at_end.chain(self.slices.iter().map(|slice| &slice.measurement));
        measurements.find_map(|measurement| Some(measurement.threads.first()?.role))
    }

    /// `account` with its user time shared out by the slice's own samples. The difference of two cumulative shares
    /// is too rough for so short a time.
    fn by_own_samples(&self, account: Account, slice: &Slice, before: Option<&Slice>) -> Account {
        let mut phases = BTreeMap::<Row, u64>::new();
        for &SampleCount(_, stack, count) in &slice.samples {
            if let Some(row) = self.tables.stacks[stack as usize].user_row().filter(|_| count > 0) {
                *phases.entry(row).or_default() += u64::from(count);
            }
        }
        if phases.is_empty() {
            return account;
        }
        let user_ns = |slice: &Slice| slice.measurement.account.group_ns(Group::User);
        shared(&account, user_ns(slice).saturating_sub(before.map_or(0, user_ns)), &phases)
    }

    /// Accesses count from the start of the replay, which is not the start of a recording that joined it.
    fn accesses_between(&self, before: Option<&Slice>, last: &Slice) -> Option<u64> {
        let earlier = before.map_or((!self.provenance.joined).then_some(0), |before| before.accesses);
        Some(last.accesses?.saturating_sub(earlier?))
    }
}

impl<'a> TimeRange<'a> {
    fn new(recording: &'a Recording, range: Range<usize>) -> Self {
        let before = range.start.checked_sub(1).map(|index| &recording.slices[index]);
        let last = match &recording.ending {
            Some(ending) if range.end == recording.slices.len() => &ending.measurement,
            _ => &recording.slices[range.end - 1].measurement,
        };
        let mut measurement = before.map_or_else(|| last.clone(), |before| last.since(&before.measurement));
        // A slice with many threads lists none, and the threads' totals must not pass for a difference.
        if last.threads.is_empty() || before.is_some_and(|before| before.measurement.threads.is_empty()) {
            measurement.threads = Vec::from_iter(recording.role().map(|role| Thread {
                name: "all threads".to_owned(),
                role,
                span_ns: measurement.account.total_ns(),
                account: measurement.account.clone(),
                ..Thread::default()
            }));
        }
        if range.len() < recording.slices.len() {
            Self::sharpen_longest_fault(&mut measurement.faults, &recording.slices[range.clone()]);
        }
        let start_ns = before.map_or(0, |before| before.measurement.span_ns);
        Self {
            recording,
            slices: &recording.slices[range],
            before,
            range_ns: start_ns..last.span_ns.max(start_ns),
            measurement,
        }
    }

    /// A difference of two histograms knows the longest fault only to within its bucket. The slices may have kept it.
    fn sharpen_longest_fault(faults: &mut Faults, slices: &[Slice]) {
        let kept = slices.iter().flat_map(|slice| &slice.slowest).filter(|kept| kept.event.kind == EventKind::Fault);
        let longest_ns = kept.map(|kept| kept.event.duration_ns).max();
        let top = faults.histogram.as_ref().and_then(|histogram| histogram.buckets().last());
        if let Some(longest_ns) = longest_ns.filter(|&ns| top.is_some_and(|bucket| ns >= bucket.from_ns))
            && let Some(histogram) = faults.histogram.take()
        {
            faults.set_latencies(histogram, longest_ns);
            faults.max_ns = Some(longest_ns);
        }
    }

    /// Whether this is the whole recording.
    pub fn is_all(&self) -> bool {
        self.slices.len() == self.recording.slices.len()
    }

    /// What happened in each slice. Each row adds up to its figure in [`Self::measurement`].
    pub fn deltas(&self) -> Vec<SliceDelta<'a>> {
        let mut deltas: Vec<_> = self.rough_deltas().collect();
        let rough: Vec<Account> = deltas.iter_mut().map(|delta| std::mem::take(&mut delta.account)).collect();
        for (row, total_ns) in self.measurement.account.measured() {
            let mut weights: Vec<u64> = rough.iter().map(|account| account.get(row).unwrap_or(0)).collect();
            if weights.iter().all(|&weight| weight == 0) {
                weights = deltas.iter().map(|delta| (delta.range_ns.end - delta.range_ns.start).max(1)).collect();
            }
            for (delta, ns) in deltas.iter_mut().zip(apportion(total_ns, &weights)) {
                delta.account.add(row.clone(), ns);
            }
        }
        deltas
    }

    /// The differences of estimates that were revised as the run went on, which need not add up to the last of them.
    fn rough_deltas(&self) -> impl Iterator<Item = SliceDelta<'a>> {
        let befores = std::iter::once(self.before).chain(self.slices.iter().map(Some));
        let recording = self.recording;
        befores.zip(self.slices).map(move |(before, slice)| {
            let now = &slice.measurement;
            let added = before.map_or_else(|| now.clone(), |before| now.since(&before.measurement));
            SliceDelta {
                slice,
                range_ns: now.span_ns - added.span_ns..now.span_ns,
                virtual_ns: added.virtual_ns,
                account: recording.by_own_samples(added.account, slice, before),
                faults: added.faults.count,
                accesses: recording.accesses_between(before, slice),
            }
        })
    }

    /// How the run ended, if this is all of it. Large anonymous mappings are named after their sites.
    pub fn result(&self) -> Option<RunResult> {
        let mut result = self.recording.ending.as_ref().filter(|_| self.is_all())?.result.clone()?;
        if let RunResult::Program(program) = &mut result {
            for mapping in &mut program.mappings {
                if mapping.purpose == MappingPurpose::Anonymous && mapping.name.is_none() {
                    mapping.name = self.name_of(mapping);
                }
            }
        }
        Some(result)
    }

    /// What a replay did in this time.
    pub fn accesses(&self) -> Option<u64> {
        self.recording.accesses_between(self.before, self.slices.last()?)
    }

    /// The CPU time that one sample stands for.
    pub fn period_ns(&self) -> u64 {
        self.recording.slices.iter().map(|slice| slice.period_ns).max().unwrap_or(0)
    }

    /// Each stack that was sampled, and how often.
    pub fn stacks(&self) -> Vec<(&'a StoredStack, u64)> {
        let mut counts = BTreeMap::<u32, u64>::new();
        for &SampleCount(_, stack, count) in self.slices.iter().flat_map(|slice| &slice.samples) {
            *counts.entry(stack).or_default() += u64::from(count);
        }
        counts.into_iter().map(|(stack, count)| (&self.recording.tables.stacks[stack as usize], count)).collect()
    }

    /// `None` if there were no probes to give events.
    pub fn dropped_events(&self) -> Option<u64> {
        self.slices.iter().filter_map(|slice| slice.dropped_events).reduce(u64::saturating_add)
    }

    /// The samples that a full buffer dropped.
    pub fn lost_samples(&self) -> u64 {
        self.slices.iter().fold(0, |sum, slice| sum.saturating_add(slice.lost_samples))
    }

    /// The samples whose outer frames the recording had no room for, and all samples.
    pub fn cut_samples(&self) -> (u64, u64) {
        self.stacks().into_iter().fold((0, 0), |(cut, all), (stack, samples)| {
            let is_cut = self.recording.frames(stack).last().is_some_and(|frame| frame.function == CUT_CALLERS);
            (cut + if is_cut { samples } else { 0 }, all + samples)
        })
    }

    /// What a reader must know of the stacks and events, beyond the measurement's own caveats.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let joined_ns = self.recording.provenance.started_ns.saturating_sub(self.measurement.origin_ns);
        if self.measurement.origin_ns > 0 && joined_ns > LATE_NS && joined_ns > self.range_ns.start {
            let joined = duration(joined_ns);
            remarks.push(format!("recording began {joined} after measuring did; stacks and single events start there"));
        }
        if let lost @ 1.. = self.lost_samples() {
            remarks.push(format!("{} samples were dropped by a full buffer", count(lost)));
        }
        if let (cut @ 1.., all) = self.cut_samples() {
            remarks.push(format!(
                "to bound the recording's size, {} of the samples keep only their innermost frames, under {CUT_CALLERS}",
                percent(cut, all)
            ));
        }
        if let Some(bursts) = self.measurement.bursts.as_ref().filter(|bursts| bursts.gaps > 0) {
            remarks.push(format!(
                "sites, faulting lines and the heat map have only the faults in the {} of the time that the hooks were \
                 on, and what sites hold is unknown; `record --exact` keeps them on",
                percent(bursts.hooked_ns, self.measurement.span_ns)
            ));
        }
        if self.site_sums().any(|sums| sums.is_sampled) {
            remarks.push(
                "mapping calls came so fast that their stacks were sampled, so the figures of sites are estimates"
                    .into(),
            );
        }
        if let Some(lost @ 1..) = self.site_sums().filter_map(|sums| sums.lost_calls).reduce(u64::saturating_add) {
            remarks.push(format!(
                "{} mapping calls were dropped, so some faults may be charged to the wrong site",
                count(lost)
            ));
        }
        match self.dropped_events() {
            None => remarks
                .push("single faults, mapping calls and sites were not recorded: that needs the eBPF probes".into()),
            Some(0) => {}
            Some(dropped) => remarks.push(format!(
                "{} events were dropped by a full buffer: the account counts them, but the sites, the figures by \
                 mapping, the slowest faults and the heat map do not",
                count(dropped)
            )),
        }
        let is_new = |remark: &&String| {
            !self.measurement.caveats.iter().any(|said| said.to_lowercase().contains(&remark.to_lowercase()))
        };
        remarks.extend(self.slices.last().into_iter().flat_map(|last| &last.remarks).filter(is_new).cloned());
        remarks
    }
}
