//! The Firefox Profiler's format: each thread's stacks over time, the slowest events as markers, and resident memory.
//!
//! A recording does not keep the order of samples within a slice, so they are spread over it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use faultline_account::text::printable;
use faultline_recording::TimeRange;
use faultline_recording::model::{KeptEvent, SampleCount};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags, MarkerFieldFormat,
    MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};

/// The viewer draws activity by counting samples, so a stack is written up to this many times in a slice.
const MOST_REPEATS: u64 = 8;

struct Tracks {
    profile: Profile,
    processes: BTreeMap<u32, ProcessHandle>,
    threads: HashMap<u32, ThreadHandle>,
    categories: HashMap<String, CategoryHandle>,
}

pub(super) fn write(range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (recording, at) = (range.recording, Timestamp::from_nanos_since_reference);
    let profile = Profile::new(
        &printable(&recording.provenance.subject.join(" ")),
        ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
        SamplingInterval::from_nanos(range.period_ns().max(1)),
    );
    let mut tracks =
        Tracks { profile, processes: BTreeMap::new(), threads: HashMap::new(), categories: HashMap::new() };
    let (mut stacks, deltas) = (HashMap::new(), range.deltas());
    for delta in &deltas {
        for samples in delta.slice.samples.chunk_by(|one, next| one.0 == next.0) {
            let thread = tracks.thread(range, samples[0].0);
            let rounds = (0..MOST_REPEATS).flat_map(|round| {
                let part = move |count: u32| {
                    u64::from(count) * (round + 1) / MOST_REPEATS - u64::from(count) * round / MOST_REPEATS
                };
                samples.iter().map(move |&SampleCount(_, stack, count)| (stack, part(count)))
            });
            let (all, mut before) = (samples.iter().map(|sample| u128::from(sample.2)).sum::<u128>(), 0);
            for (number, weight) in rounds.filter(|&(_, weight)| weight > 0) {
                let stack = *stacks.entry((thread, number)).or_insert_with(|| {
                    let frames = tracks.frames(range, number);
                    tracks.profile.intern_stack_frames(thread, frames.into_iter().rev())
                });
                before += u128::from(weight);
                let time = at(delta.range_ns.start
                    + (u128::from(delta.range_ns.end - delta.range_ns.start) * before / all) as u64);
                let cpu = CpuDelta::from_nanos(weight.saturating_mul(delta.slice.period_ns));
                tracks.profile.add_sample(thread, time, stack, cpu, weight as i32);
            }
        }
        for KeptEvent { event, mapping } in &delta.slice.slowest {
            let (thread, category) =
                (tracks.thread(range, event.tid), tracks.category("kernel", CategoryColor::Orange));
            let [name, mapping] = [event.kind.key(), mapping].map(|text| tracks.profile.intern_string(text));
            let timing = MarkerTiming::Interval(at(event.wall_ns), at(event.wall_ns.saturating_add(event.duration_ns)));
            tracks.profile.add_marker(thread, timing, SlowEvent { name, category, mapping });
        }
    }
    let resident: Vec<_> =
        deltas.iter().filter_map(|delta| Some((delta.range_ns.end, delta.slice.resident_bytes?))).collect();
    if let Some(&process) = tracks.processes.values().next().filter(|_| !resident.is_empty()) {
        let (counter, mut before) = (tracks.profile.add_counter(process, "resident", "Memory", "Resident memory"), 0.0);
        tracks.profile.add_counter_sample(counter, at(range.range_ns.start), 0.0, 0);
        for (time_ns, bytes) in resident {
            let change = bytes as f64 - std::mem::replace(&mut before, bytes as f64);
            tracks.profile.add_counter_sample(counter, at(time_ns), change, 0);
        }
    }
    tracks.profile.set_symbolicated(true);
    Ok(serde_json::to_writer(out, &tracks.profile)?)
}

impl Tracks {
    fn thread(&mut self, range: &TimeRange<'_>, tid: u32) -> ThreadHandle {
        *self.threads.entry(tid).or_insert_with(|| {
            let threads =
                range.recording.ending.as_ref().map_or(&range.measurement, |end| &end.measurement).threads.iter();
            let known = threads.clone().find(|thread| thread.tid == tid && tid != 0);
            let pid = known.or(threads.clone().next()).map_or(0, |thread| thread.pid);
            let name = known.map_or(if tid == 0 { "several threads" } else { "thread" }, |thread| &thread.name);
            let start = Timestamp::from_nanos_since_reference(range.range_ns.start);
            let process = *self.processes.entry(pid).or_insert_with(|| self.profile.add_process(name, pid, start));
            let thread = self.profile.add_thread(process, tid, start, tid == pid);
            self.profile.set_thread_name(thread, name);
            thread
        })
    }

    fn category(&mut self, name: &str, colour: CategoryColor) -> CategoryHandle {
        *self.categories.entry(name.to_owned()).or_insert_with(|| self.profile.add_category(name, colour))
    }

    /// Innermost first.
    fn frames(&mut self, range: &TimeRange<'_>, stack: u32) -> Vec<FrameInfo> {
        let frame = |frame: &faultline_account::Frame| {
            let (name, colour) =
                if frame.kernel { ("kernel", CategoryColor::Orange) } else { ("user", CategoryColor::Blue) };
            FrameInfo {
                frame: Frame::Label(self.profile.intern_string(&frame.function)),
                category_pair: self.category(name, colour).into(),
                flags: FrameFlags::empty(),
            }
        };
        range.recording.telling_frames(range.recording.stack(stack)).map(frame).collect()
    }
}

struct SlowEvent {
    name: StringHandle,
    category: CategoryHandle,
    mapping: StringHandle,
}

impl StaticSchemaMarker for SlowEvent {
    const UNIQUE_MARKER_TYPE_NAME: &str = "SlowEvent";
    const TABLE_LABEL: Option<&str> = Some("{marker.data.mapping}");
    const FIELDS: &[StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "mapping",
        label: "Mapping",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.mapping
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("its one field is a string")
    }
}
