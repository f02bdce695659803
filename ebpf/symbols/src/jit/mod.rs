//! Names for the code that one process generates, from its perf map and its jitdump file.
//!
//! Runtimes reuse addresses, so an address becomes the number of a name as soon as it is sampled. An address that has
//! no name yet gets a number of its own, and the first name that covers it afterwards: Java writes its map at exit.

mod announcements;
mod dump;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod perf_map;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use faultline_host::lock;
use rangemap::RangeMap;

pub use self::announcements::{Announcements, generated_frame};
use self::dump::Dump;
pub(crate) use self::perf_map::PerfMap;
use crate::symbols::Symbol;

/// Past these, further code stays nameless.
const MOST_NAME_BYTES: usize = 64 << 20;
const MOST_UNNAMED: usize = 1 << 16;
/// The number of code that will never have a name.
const NAMELESS: u32 = 0;

/// The start of a binary's name, and what makes that runtime name its code.
const RUNTIMES: [(&str, &str); 11] = [
    ("node", "run node with --perf-basic-prof"),
    ("libnode", "run node with --perf-basic-prof"),
    ("deno", "run deno with --v8-flags=--perf-basic-prof"),
    ("libjvm", "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"),
    ("python", "run Python 3.12 or later with -X perf"),
    ("qemu-", "run QEMU 8.0 or later with -perfmap"),
    ("wasmtime", "run wasmtime with --profile=perfmap"),
    ("libcoreclr", "set DOTNET_PerfMapEnabled=1"),
    ("libjulia", "set ENABLE_JITPROFILING=1"),
    ("beam.smp", "run erl with +JPperf true"),
    ("ruby", "run ruby with --yjit-perf"),
];

/// Code that a runtime has announced.
struct Load {
    /// On `CLOCK_MONOTONIC`; 0 if the runtime does not say.
    time_ns: u64,
    range: Range<u64>,
    name: Name,
}

enum Name {
    Given(String),
    /// That of the code which was at this address before it moved.
    MovedFrom(u64),
}

/// The names of the code that one process generates.
pub struct Jit {
    /// How to make the runtime name its code.
    pub(crate) advice: &'static str,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    map: Option<PerfMap>,
    dump: Option<Dump>,
    /// Read, but later than the samples so far.
    coming: VecDeque<Load>,
    ranges: RangeMap<u64, u32>,
    /// By number.
    names: Vec<Option<Arc<str>>>,
    numbers: HashMap<Arc<str>, u32>,
    name_bytes: usize,
    unnamed: BTreeMap<u64, u32>,
    /// The numbers that got their names after they were given out.
    named_late: Vec<u32>,
    has_ended: bool,
    is_past_limit: bool,
}

impl Jit {
    /// `binaries` are the names of those that the process has mapped.
    pub(crate) fn new<'a>(map: Option<PerfMap>, mut binaries: impl Iterator<Item = &'a str>) -> Self {
        let known = binaries.find_map(|name| RUNTIMES.iter().find(|(start, _)| name.starts_with(start)));
        let advice = known.map_or("have the runtime write /tmp/perf-PID.map or a jitdump file", |(_, advice)| advice);
        let jit = Self { advice, state: Mutex::new(State { map, names: vec![None], ..State::default() }) };
        jit.read_on();
        jit
    }

    pub(crate) fn follow_dump(&self, file: File) {
        lock(&self.state).dump = Some(Dump::new(file));
        self.read_on();
    }

    /// Reads what the runtime has written since the last call.
    pub fn read_on(&self) {
        let state = &mut *lock(&self.state);
        state.coming.extend(state.map.iter_mut().flat_map(PerfMap::read_on));
        state.is_past_limit |= state.map.as_ref().is_some_and(|map| map.is_past_limit);
        state.coming.extend(state.dump.iter_mut().flat_map(Dump::read_on));
    }

    /// Takes in what the runtime had announced by `time_ns`.
    pub fn advance(&self, time_ns: u64) {
        let mut state = lock(&self.state);
        while let Some(load) = state.coming.pop_front_if(|load| load.time_ns <= time_ns) {
            state.apply(load);
        }
    }

    /// Reads the last names, and lets go of the files.
    pub fn end(&self) {
        self.read_on();
        self.advance(u64::MAX);
        let mut state = lock(&self.state);
        (state.map, state.dump, state.has_ended) = (None, None, true);
    }

    pub(crate) fn has_ended(&self) -> bool {
        lock(&self.state).has_ended
    }

    /// Whether some code has no name because of our limits.
    pub(crate) fn is_past_limit(&self) -> bool {
        let state = lock(&self.state);
        let is_crowded = state.unnamed.len() + state.named_late.len() >= MOST_UNNAMED;
        state.is_past_limit || is_crowded && !state.numbers.is_empty()
    }

    /// Whether the runtime has named any code.
    pub(crate) fn has_names(&self) -> bool {
        !lock(&self.state).numbers.is_empty()
    }

    /// The number of the code that was at `address` at `time_ns`.
    pub(crate) fn number(&self, address: u64, time_ns: u64) -> u32 {
        self.advance(time_ns);
        let mut state = lock(&self.state);
        match state.ranges.get(&address).or(state.unnamed.get(&address)) {
            Some(&number) => number,
            None if state.unnamed.len() + state.named_late.len() >= MOST_UNNAMED => NAMELESS,
            None => {
                let number = state.names.len() as u32;
                state.names.push(None);
                state.unnamed.insert(address, number);
                number
            }
        }
    }

    pub(crate) fn symbol(&self, number: u32) -> Option<Symbol> {
        lock(&self.state).names.get(number as usize)?.as_deref().map(symbol)
    }

    /// The numbers that got their names late, but for the first `skipped`.
    pub(crate) fn named_late(&self, skipped: usize) -> Vec<u32> {
        lock(&self.state).named_late.get(skipped..).unwrap_or_default().to_vec()
    }
}

impl State {
    fn apply(&mut self, Load { range, name, .. }: Load) {
        if range.is_empty() {
            return;
        }
        let number = match name {
            Name::MovedFrom(address) => self.ranges.get(&address).copied(),
            Name::Given(name) => self.numbers.get(name.as_str()).copied().or_else(|| self.add_name(name.into())),
        };
        let Some(number) = number else { return self.ranges.remove(range) };
        for (_, waiting) in self.unnamed.extract_if(range.clone(), |_, _| true) {
            self.names[waiting as usize] = self.names[number as usize].clone();
            self.named_late.push(waiting);
        }
        self.ranges.insert(range, number);
    }

    fn add_name(&mut self, name: Arc<str>) -> Option<u32> {
        // With its place in the tables.
        self.name_bytes += name.len() + 128;
        self.is_past_limit |= self.name_bytes > MOST_NAME_BYTES;
        let number = (self.name_bytes <= MOST_NAME_BYTES).then_some(self.names.len() as u32)?;
        self.names.push(Some(name.clone()));
        self.numbers.insert(name, number);
        Some(number)
    }
}

/// Takes apart Python's `py::name:file` and V8's `JS:*name file:line:column`, where `*` is one of the function's tiers.
/// That line is where the function starts, and says nothing of where its time goes.
fn symbol(name: &str) -> Symbol {
    let python = || name.strip_prefix("py::")?.split_once(':');
    let v8 = || {
        let rest = ["JS:", "LazyCompile:", "Function:"].iter().find_map(|kind| name.strip_prefix(kind))?;
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        let (function, place) = rest.find(" /").map(|at| (&rest[..at], &rest[at + 1..])).or(rest.rsplit_once(' '))?;
        Some((function, place.rsplitn(3, ':').last()?)).filter(|_| !function.is_empty())
    };
    let (function, file) = python().or_else(v8).map_or((name, None), |(function, file)| (function, Some(file)));
    Symbol { function: function.to_owned(), file: file.map(str::to_owned), line: None }
}

#[cfg(test)]
mod tests;
