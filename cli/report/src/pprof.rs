//! pprof's `profile.proto`, as far as a profile with resolved names needs it.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Write};

use faultline_account::Frame;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

// The schema's integers are `int64` and `uint64`, which encode alike when they are not negative. Strings are indexes
// into `string_table`, and ids count from 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Binary>,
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

/// A `Mapping`. The flags tell pprof that the names are all here, so that it looks for no binary.
#[derive(Message)]
struct Binary {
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

/// A profile being put together.
pub(crate) struct ProfileBuilder {
    profile: Profile,
    strings: Numbered<String>,
    binaries: Numbered<u64>,
    functions: Numbered<(u64, u64)>,
    locations: Numbered<(u64, Vec<Line>)>,
}

impl ProfileBuilder {
    /// `types` has the name and the unit of each value of a sample. A viewer starts with the one at `shown`.
    pub(crate) fn new(types: &[(&str, &str)], shown: usize) -> Self {
        let (strings, binaries, functions, locations) =
            (Numbered::new(), Numbered::new(), Numbered::new(), Numbered::new());
        let mut builder = Self { profile: Profile::default(), strings, binaries, functions, locations };
        for (kind, unit) in types {
            let value_type = ValueType { kind: builder.string(kind), unit: builder.string(unit) };
            builder.profile.sample_type.push(value_type);
        }
        builder.profile.default_sample_type = builder.profile.sample_type[shown].kind;
        builder
    }

    /// Says that there was a sample for each `period` of the value at `of`, for `duration_ns`.
    pub(crate) fn sampled(&mut self, of: usize, period: u64, duration_ns: u64) {
        self.profile.period_type = Some(self.profile.sample_type[of]);
        (self.profile.period, self.profile.duration_nanos) = (period, duration_ns);
    }

    fn string(&mut self, text: &str) -> u64 {
        if text.is_empty() { 0 } else { self.strings.id(text.to_owned()) }
    }

    /// pprof takes the first binary for the program.
    pub(crate) fn binary(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        self.binaries.id(name)
    }

    /// Adds a sample. `frames` go from the innermost out, and values that are left out are 0.
    pub(crate) fn add(&mut self, frames: &[&Frame], values: &[u64], labels: &[(&str, &str)]) {
        let mut location_id = Vec::new();
        for emitted in frames.split_inclusive(|frame| !frame.inlined) {
            let mut lines = Vec::new();
            for frame in emitted {
                let function = (self.string(&frame.function), self.string(frame.file.as_deref().unwrap_or_default()));
                lines.push(Line { function_id: self.functions.id(function), line: frame.line.unwrap_or(0).into() });
            }
            let binary = self.binary(&emitted[0].binary);
            location_id.push(self.locations.id((binary, lines)));
        }
        let label = labels.iter().map(|(key, text)| Label { key: self.string(key), text: self.string(text) }).collect();
        let mut value = values.to_vec();
        value.resize(self.profile.sample_type.len(), 0);
        self.profile.sample.push(Sample { location_id, value, label });
    }

    pub(crate) fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let Self { profile, strings, binaries, functions, locations } = self;
        let binary = |(filename, id)| Binary {
            id,
            filename,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        let profile = Profile {
            mapping: binaries.in_order().map(binary).collect(),
            location: locations.in_order().map(|((mapping_id, line), id)| Location { id, mapping_id, line }).collect(),
            function: functions.in_order().map(|((name, filename), id)| Function { id, name, filename }).collect(),
            string_table: std::iter::once(String::new()).chain(strings.in_order().map(|(text, _)| text)).collect(),
            ..profile
        };
        let mut gzip = GzEncoder::new(out, Compression::default());
        gzip.write_all(&profile.encode_to_vec())?;
        gzip.finish().map(drop)
    }
}
