//! A profile of CPU time and of sites, for pprof.

use std::collections::BTreeMap;
use std::io::{self, Write};

use faultline_account::Mode;
use faultline_recording::TimeRange;
use faultline_recording::model::FaultSum;

use crate::pprof::ProfileBuilder;

/// The name and unit of each of a site's values.
const SITE_TYPES: [(&str, &str); 6] = [
    ("faults", "count"),
    ("repeat_faults", "count"),
    ("fault_time", "nanoseconds"),
    ("mapped", "bytes"),
    ("held_at_peak", "bytes"),
    ("held_at_end", "bytes"),
];

/// How many of those types are known, and their values by the stack that asked for the memory.
fn site_values(range: &TimeRange<'_>) -> (usize, BTreeMap<u32, [u64; SITE_TYPES.len()]>) {
    let mut values = BTreeMap::<_, [u64; _]>::new();
    let mut add = |stack: Option<u32>, first: usize, parts: &[u64]| {
        let Some(stack) = stack else { return };
        let sums = values.entry(stack).or_insert([0; SITE_TYPES.len()]);
        sums[first..].iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(*part));
    };
    for sums in range.site_sums() {
        for FaultSum { origin, cost, .. } in &sums.faults {
            add(origin.stack(), 0, &[cost.faults, cost.repeat_faults, cost.fault_ns]);
        }
        sums.requests.iter().for_each(|sum| add(Some(sum.stack), 3, &[sum.bytes]));
    }
    let held = range.held();
    for (holders, index) in held.iter().flat_map(|held| [(&held.at_peak, 4), (&held.at_end, 5)]) {
        holders.iter().for_each(|(origin, bytes)| add(origin.stack(), index, &[*bytes]));
    }
    (if held.is_some() { 6 } else { 4 }, values)
}

pub(super) fn write(range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (period, stacks, (known_types, sites)) = (range.period_ns(), range.stacks(), site_values(range));
    let site_types = &SITE_TYPES[..if sites.is_empty() { 0 } else { known_types }];
    let mut profile = ProfileBuilder::new(&[&[("samples", "count"), ("cpu", "nanoseconds")], site_types].concat(), 1);
    profile.sampled(1, period, range.measurement.span_ns);

    // The program's entry point is the outermost frame of the main thread; for other threads the nearest guess is the
    // outermost frame that has a source file.
    let outermost = |stack| range.recording.frames(stack).filter(|frame| frame.file.is_some()).last();
    if let Some(frame) = stacks.iter().find_map(|&(stack, _)| outermost(stack)) {
        profile.binary(&frame.binary);
    }

    let sampled = stacks.into_iter().map(|(stack, count)| (stack, None, vec![count, count.saturating_mul(period)]));
    let sites = sites.into_iter().map(|(stack, values)| {
        let stack = range.recording.stack(stack);
        (stack, Some(stack.site.map_or(0, |site| site.depth as usize)), [&[0, 0], &values[..]].concat())
    });
    for (stack, site_depth, values) in sampled.chain(sites) {
        let frames: Vec<_> = range.recording.frames(stack).skip(site_depth.unwrap_or(0)).collect();
        let mode = match stack.mode {
            _ if site_depth.is_some() => "site",
            Mode::User => "user",
            Mode::Fault => "fault",
            Mode::Kernel => "kernel",
        };
        profile.add(&frames, &values, &[("phase", stack.phase.as_str()), ("mode", mode)]);
    }
    profile.write(out)
}
