//! The Trace Event format: counters for the account, the slowest events, and each thread's stacks slice by slice.
//!
//! A recording does not keep the order of samples within a slice, so a slice's stacks are drawn merged, as in a flame
//! graph, and the track's name says so.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::recording::flame::Flame;
use faultline_account::EventKind;
use faultline_recording::model::{KeptEvent, SampleCount, Slice};
use faultline_recording::{SliceDelta, TimeRange};

/// Viewers group tracks by process, so each kind of track poses as one.
const ACCOUNT: u32 = 1;
const STACKS: u32 = 2;
const EVENTS: u32 = 3;
/// The thread under which the samples of many threads are drawn together.
const SEVERAL_THREADS: u32 = i32::MAX as u32;
/// Frames with less than this part of a slice's samples are left out, which bounds the file.
const LEAST_SHARE: f64 = 0.01;

struct Writer<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
    threads: BTreeSet<(u32, u32)>,
}

pub(super) fn write(range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut writer = Writer { out, separator: "\n", threads: BTreeSet::new() };
    let titles = [
        (ACCOUNT, "account"),
        (STACKS, "sampled stacks, merged in each slice"),
        (EVENTS, "slowest faults, calls and stalls"),
    ];
    for (pid, name) in titles {
        writer.event(
            &json!({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "ts": 0, "args": {"name": name}}),
        )?;
    }
    for step in range.deltas() {
        writer.counters(range, &step)?;
        writer.stacks(range, &step)?;
        writer.slowest(step.slice)?;
    }
    for (pid, tid) in std::mem::take(&mut writer.threads) {
        let thread = range.measurement.threads.iter().find(|thread| thread.tid == tid);
        let name =
            thread.map_or(if tid == SEVERAL_THREADS { "several threads" } else { "thread" }, |thread| &thread.name);
        writer.event(
            &json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}),
        )?;
    }
    writer.out.write_all(b"\n]}\n")
}

impl Writer<'_> {
    fn event(&mut self, event: &Value) -> io::Result<()> {
        write!(self.out, "{}{event}", std::mem::replace(&mut self.separator, ",\n"))
    }

    fn counters(&mut self, range: &TimeRange<'_>, step: &SliceDelta<'_>) -> io::Result<()> {
        let seconds = (step.range_ns.end - step.range_ns.start).max(1) as f64 / 1e9;
        let rows = range.measurement.account.measured().filter(|&(_, ns)| ns > 0);
        let rows = rows.map(|(row, _)| (row.key(), step.account.get(row).map(|ns| ns as f64 / 1e7 / seconds)));
        let rate = |count: Option<u64>| count.map(|count| count as f64 / seconds);
        let counters = [
            ("percent of a thread's time", rows.collect()),
            ("faults a second", vec![("faults", rate(step.faults))]),
            ("accesses a second", vec![("accesses", rate(step.accesses))]),
        ];
        for (name, series) in counters {
            let known = series.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into())));
            let args: Map<_, _> = known.collect();
            if !args.is_empty() {
                let ts = step.range_ns.start / 1000;
                self.event(&json!({"ph": "C", "name": name, "pid": ACCOUNT, "tid": 0, "ts": ts, "args": args}))?;
            }
        }
        Ok(())
    }

    fn stacks(&mut self, range: &TimeRange<'_>, step: &SliceDelta<'_>) -> io::Result<()> {
        let mut threads = BTreeMap::<u32, Vec<_>>::new();
        for &SampleCount(tid, stack, count) in &step.slice.samples {
            let stack = range.recording.stack(stack);
            threads.entry(if tid == 0 { SEVERAL_THREADS } else { tid }).or_default().push((stack, count.into()));
        }
        for (tid, stacks) in threads {
            self.threads.insert((STACKS, tid));
            let flame = Flame::of(range.recording, &stacks, LEAST_SHARE);
            let room_ns = (step.range_ns.end - step.range_ns.start) as f64;
            let sample_ns = (step.slice.period_ns as f64).min(room_ns / flame.samples.max(1) as f64);
            // Whole microseconds, so that no rounding makes a frame reach past its caller.
            let time = |samples: u64| step.range_ns.start.saturating_add((samples as f64 * sample_ns) as u64) / 1000;
            for bar in &flame.bars {
                let (ts, end) = (time(bar.start), time(bar.start + bar.samples));
                let category = if bar.frame.kernel { "kernel" } else { "user" };
                let args = json!({"samples": bar.samples, "inlined": bar.frame.inlined, "file": bar.frame.file});
                self.event(&json!({
                    "ph": "X", "name": bar.frame.function, "cat": category, "pid": STACKS, "tid": tid, "ts": ts,
                    "dur": end - ts, "args": args,
                }))?;
            }
        }
        Ok(())
    }

    fn slowest(&mut self, slice: &Slice) -> io::Result<()> {
        let mut events: Vec<_> = slice.slowest.iter().collect();
        events.sort_by_key(|kept| kept.event.wall_ns);
        for KeptEvent { event, mapping } in events {
            self.threads.insert((EVENTS, event.tid));
            let mut args = json!({"mapping": mapping, "address": event.address.map(|address| format!("{address:#x}"))});
            if event.kind == EventKind::Fault {
                args["compaction_ns"] = event.compaction_ns.into();
                args["reclaim_ns"] = event.reclaim_ns.into();
            } else {
                args["bytes"] = event.bytes.into();
            }
            self.event(&json!({
                "ph": "X", "name": event.kind, "cat": "memory", "pid": EVENTS, "tid": event.tid,
                "ts": event.wall_ns as f64 / 1e3, "dur": event.duration_ns as f64 / 1e3, "args": args,
            }))?;
        }
        Ok(())
    }
}
