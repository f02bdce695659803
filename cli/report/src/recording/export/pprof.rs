//! pprof's `profile.proto`, as far as a profile of CPU time and of sites, with resolved names, needs it.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use faultline_account::Mode;
use faultline_recording::TimeRange;
use faultline_recording::model::FaultSum;

// The schema's integers are `int64` and `uint64`, which encode alike when they are not negative. Strings are indexes
// into `string_table`, and ids count from 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

/// The flags tell pprof that the names are all here, so that it looks for no binary.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

/// One emitted function's frame: its inlined lines, innermost first, and then its own.
#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

/// Distinct values, numbered from 1 as they first appear.
struct Numbered<T>(HashMap<T, u64>);

impl<T: Eq + Hash> Numbered<T> {
    fn new() -> Self {
        Self(HashMap::new())
    }

    fn id(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(value).or_insert(next)
    }

    fn in_order(self) -> impl Iterator<Item = (T, u64)> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|&(_, id)| id);
        entries.into_iter()
    }
}

/// The name and unit of each of a site's values.
const SITE_TYPES: [(&str, &str); 4] =
    [("faults", "count"), ("repeat_faults", "count"), ("fault_time", "nanoseconds"), ("mapped", "bytes")];

/// By the stack that asked for the memory.
fn site_values(range: &TimeRange<'_>) -> BTreeMap<u32, [u64; SITE_TYPES.len()]> {
    let mut values = BTreeMap::<_, [u64; _]>::new();
    for sums in range.site_sums() {
        let faults = sums.faults.iter().filter_map(|FaultSum { origin, cost, .. }| {
            Some((origin.stack()?, [cost.faults, cost.repeat_faults, cost.fault_ns, 0]))
        });
        for (stack, parts) in faults.chain(sums.requests.iter().map(|sum| (sum.stack, [0, 0, 0, sum.bytes]))) {
            let sums = values.entry(stack).or_insert([0; SITE_TYPES.len()]);
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(part));
        }
    }
    values
}

pub(super) fn write(range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (mut strings, mut mappings, mut functions, mut locations) =
        (Numbered::new(), Numbered::new(), Numbered::new(), Numbered::new());
    let mut string = |text| if str::is_empty(text) { 0 } else { strings.id(text) };
    let period = range.period_ns();
    let cpu = ValueType { kind: string("cpu"), unit: string("nanoseconds") };
    let mut sample_type = vec![ValueType { kind: string("samples"), unit: string("count") }, cpu];
    let (stacks, sites) = (range.stacks(), site_values(range));
    if !sites.is_empty() {
        sample_type.extend(SITE_TYPES.map(|(kind, unit)| ValueType { kind: string(kind), unit: string(unit) }));
    }

    // pprof takes the first mapping for the program. Its entry point is the outermost frame of the main thread; for
    // other threads the nearest guess is the outermost frame that has a source file.
    let outermost = |stack| range.recording.frames(stack).filter(|frame| frame.file.is_some()).last();
    if let Some(frame) = stacks.iter().find_map(|&(stack, _)| outermost(stack)) {
        mappings.id(string(&frame.binary));
    }

    let mut sample = Vec::new();
    let sampled = stacks.into_iter().map(|(stack, count)| (stack, None, vec![count, count.saturating_mul(period)]));
    let sites = sites.into_iter().map(|(stack, values)| {
        let stack = range.recording.stack(stack);
        (stack, Some(stack.site.map_or(0, |site| site.depth as usize)), [&[0, 0], &values[..]].concat())
    });
    for (stack, site_depth, mut value) in sampled.chain(sites) {
        value.resize(sample_type.len(), 0);
        let frames: Vec<_> = range.recording.frames(stack).skip(site_depth.unwrap_or(0)).collect();
        let mut location_id = Vec::new();
        for emitted in frames.split_inclusive(|frame| !frame.inlined) {
            let mut lines = Vec::new();
            for frame in emitted {
                let function = (string(&frame.function), string(frame.file.as_deref().unwrap_or_default()));
                lines.push(Line { function_id: functions.id(function), line: frame.line.unwrap_or(0).into() });
            }
            location_id.push(locations.id((mappings.id(string(&emitted[0].binary)), lines)));
        }
        let mode = match stack.mode {
            _ if site_depth.is_some() => "site",
            Mode::User => "user",
            Mode::Fault => "fault",
            Mode::Kernel => "kernel",
        };
        let label = [("phase", stack.phase.as_str()), ("mode", mode)];
        let label = label.map(|(key, text)| Label { key: string(key), text: string(text) }).into();
        sample.push(Sample { location_id, value, label });
    }

    let mapping = |(filename, id)| Mapping {
        id,
        filename,
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
        has_inline_frames: true,
    };
    let profile = Profile {
        sample_type,
        sample,
        mapping: mappings.in_order().map(mapping).collect(),
        location: locations.in_order().map(|((mapping_id, line), id)| Location { id, mapping_id, line }).collect(),
        function: functions.in_order().map(|((name, filename), id)| Function { id, name, filename }).collect(),
        string_table: std::iter::once("").chain(strings.in_order().map(|(text, _)| text)).map(String::from).collect(),
        duration_nanos: range.measurement.span_ns,
        period_type: Some(cpu),
        period,
        default_sample_type: cpu.kind,
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}
