//! Who asked for the memory that faulted, who gave it back, and which lines touched it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use faultline_account::{EventKind, Frame, Mapping, Source};
use serde::Serialize;

use crate::model::{FaultCost, Held, Origin, SiteSums};
use crate::reader::Recording;
use crate::time_range::TimeRange;
use crate::{CodePlace, Counts};

/// How many callers up a chain goes.
pub const CHAIN_LENGTH: usize = 4;
/// For one site.
const MOST_LINES: usize = 8;
const MOST_RANGES: usize = 8;
/// The sites in the name of one mapping.
const MOST_PER_MAPPING: usize = 2;

/// The code that asked the kernel for memory, and what that memory cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Site {
    /// The innermost frame outside allocators, standard libraries and language runtimes.
    #[serde(flatten)]
    pub place: CodePlace,
    /// The faults on its memory.
    #[serde(flatten)]
    pub cost: FaultCost,
    /// What was resident of its memory when all sites together held most.
    pub held_at_peak_bytes: Option<u64>,
    /// What was resident of it at the end, or just before the program's exit.
    pub held_at_end_bytes: Option<u64>,
    /// All that it asked for, added up.
    pub mapped_bytes: u64,
    /// The system calls that it did so by.
    pub calls: u64,
    /// The smallest range of one of them.
    pub smallest_bytes: u64,
    /// The largest.
    pub largest_bytes: u64,
    /// Whether most of its faults are in an allocator's arena that it made grow, which other code may have used too.
    pub arena: bool,
    /// The call that gave most of it back; `None` if it was kept.
    pub released_by: Option<Release>,
    /// The lines that touched it, costliest first.
    pub lines: Vec<FaultingLine>,
    /// The largest of its ranges that took faults.
    pub ranges: Vec<AddressRange>,
}

/// Where memory was given back.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Release {
    /// Found as a site is.
    #[serde(flatten)]
    pub place: CodePlace,
    /// The system call.
    pub call: EventKind,
}

/// The faults that one line took.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FaultingLine {
    /// Found as a site is, so that a fault in `memset` is its caller's.
    #[serde(flatten)]
    pub place: CodePlace,
    /// Its faults.
    #[serde(flatten)]
    pub cost: FaultCost,
}

/// Addresses of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AddressRange {
    /// The process.
    pub pid: u32,
    /// The first address.
    pub start: u64,
    /// The one after the last.
    pub end: u64,
}

/// What tells one place from another: its function, file and line. Code without a name is told apart by the first
/// caller that has one.
type Key<'a> = (&'a str, Option<&'a str>, Option<u32>, Option<&'a str>);

/// A stack, seen from the frame that it is charged to.
struct Charged<'a> {
    key: Key<'a>,
    source: Source,
    /// `through` and `callers`.
    context: (Option<&'a str>, Vec<&'a str>),
}

/// The stacks that one place was seen in, each with its weight.
#[derive(Default)]
struct Contexts<'a>(Counts<(Option<&'a str>, Vec<&'a str>)>);

impl Contexts<'_> {
    fn place(self, (function, file, line, _): Key<'_>) -> CodePlace {
        let (through, callers) = self.0.top(1, |context, _| context).pop().unwrap_or_default();
        CodePlace {
            function: function.to_owned(),
            file: file.map(str::to_owned),
            line,
            through: through.map(str::to_owned),
            callers: callers.into_iter().map(str::to_owned).collect(),
        }
    }
}

/// Faults by the line that took them.
#[derive(Default)]
struct Lines<'a>(BTreeMap<Key<'a>, (FaultCost, Contexts<'a>)>);

impl<'a> Lines<'a> {
    fn add(&mut self, line: &Charged<'a>, cost: FaultCost) {
        let (sum, contexts) = self.0.entry(line.key).or_default();
        sum.add(cost);
        contexts.0.add(line.context.clone(), cost.faults);
    }

    fn costliest(self, limit: usize) -> Vec<FaultingLine> {
        let mut lines: Vec<_> = self.0.into_iter().collect();
        lines.sort_by_key(|(_, (cost, _))| Reverse(cost.fault_ns));
        lines.into_iter().take(limit).map(|(key, (cost, seen))| FaultingLine { place: seen.place(key), cost }).collect()
    }
}

#[derive(Default)]
struct Gathered<'a> {
    site: Site,
    arena_faults: u64,
    contexts: Contexts<'a>,
    lines: Lines<'a>,
    releases: BTreeMap<(Key<'a>, EventKind), Contexts<'a>>,
    ranges: BTreeSet<AddressRange>,
}

impl Gathered<'_> {
    fn finish(self, key: Key<'_>) -> Site {
        let release = self.releases.into_iter().max_by_key(|(_, seen)| seen.0.total());
        let mut ranges: Vec<_> = self.ranges.into_iter().collect();
        ranges.sort_by_key(|range| Reverse(range.end.saturating_sub(range.start)));
        ranges.truncate(MOST_RANGES);
        Site {
            place: self.contexts.place(key),
            released_by: release.map(|((key, call), seen)| Release { place: seen.place(key), call }),
            lines: self.lines.costliest(MOST_LINES),
            ranges,
            arena: self.arena_faults > self.site.cost.faults / 2,
            ..self.site
        }
    }
}

/// The names of the sites that stand for memory whose call or stack is unknown.
const NO_CALL: &str = "[static data, main stack or earlier mappings]";
const NO_STACK: &str = "[no stack]";
pub(crate) const NOT_SAMPLED: &str = "[not sampled]";

impl Recording {
    fn charged(&self, stack: u32) -> Option<Charged<'_>> {
        let stack = &self.tables.stacks[stack as usize];
        let site = stack.site?;
        let frames: Vec<&Frame> = self.frames(stack).collect();
        let (skipped, [frame, callers @ ..]) = frames.split_at(site.depth as usize) else { return None };
        let has_name = |frame: &&&Frame| !frame.function.starts_with('[');
        // All stacks start alike, in the C library.
        let is_start =
            |name: &str| name.starts_with("__libc_start") || matches!(name, "_start" | "start_thread" | "clone3");
        let callers =
            callers.iter().filter(has_name).filter(|frame| !frame.is_standard_helper() && !is_start(&frame.function));
        let callers: Vec<&str> = callers.take(CHAIN_LENGTH).map(|frame| frame.function.as_str()).collect();
        let mut called = skipped.iter().rev().filter(|frame| !frame.kernel && !frame.inlined);
        // A script calls everything by way of the interpreter, of which only a library's function says anything.
        let is_script = frame.binary == Frame::PYTHON;
        let through = called.find(|called| !is_script || called.binary == Frame::PYTHON).filter(has_name);
        let named_caller = callers.first().copied().filter(|_| !has_name(&frame));
        Some(Charged {
            key: (&frame.function, frame.file.as_deref(), frame.line, named_caller),
            source: site.source,
            context: (through.map(|frame| frame.function.as_str()), callers),
        })
    }
}

impl<'a> TimeRange<'a> {
    /// The sums of each slice that has any.
    pub fn site_sums(&self) -> impl Iterator<Item = &'a SiteSums> + use<'a> {
        self.slices.iter().filter_map(|slice| slice.sites.as_ref())
    }

    /// Who held memory at the peak of this time and at its end. `None` unless that is known throughout.
    pub fn held(&self) -> Option<Held> {
        let followed = self.site_sums().filter(|sums| sums.lost_calls.is_some());
        let all: Vec<&Held> = followed.map(|sums| sums.held.as_ref()).collect::<Option<_>>()?;
        let peak = all.iter().max_by_key(|held| held.peak_bytes())?;
        Some(Held { at_peak: peak.at_peak.clone(), at_end: all.last()?.at_end.clone() })
    }

    /// What each stack that the sums name is charged to.
    fn charges(&self) -> BTreeMap<u32, Charged<'a>> {
        let stacks: BTreeSet<u32> = self.site_sums().flat_map(SiteSums::stacks).collect();
        stacks.into_iter().filter_map(|stack| Some((stack, self.recording.charged(stack)?))).collect()
    }

    /// The sites whose memory took faults or was held, costliest first. `None` unless the probes followed a program's calls.
    pub fn sites(&self) -> Option<Vec<Site>> {
        self.site_sums().find_map(|sums| sums.lost_calls)?;
        let charges = self.charges();
        let key = |origin| match origin {
            Origin::NotAnonymous => None,
            Origin::NoCall => Some((NO_CALL, None, None, None)),
            Origin::Stack(stack) if let Some(site) = charges.get(&stack) => Some(site.key),
            Origin::Stack(_) | Origin::NoStack => Some((NO_STACK, None, None, None)),
        };
        // By these calls glibc grows the heaps that all small requests share.
        let requests = self.recording.slices.iter().flat_map(|slice| &slice.sites).flat_map(|sums| &sums.requests);
        let heaps = requests.filter(|sum| matches!(sum.call, EventKind::Brk | EventKind::Mprotect));
        let heaps: HashSet<Origin> = heaps.map(|sum| Origin::Stack(sum.stack)).collect();
        let mut sites = BTreeMap::<Key<'a>, Gathered<'a>>::new();
        for sums in self.site_sums() {
            for sum in &sums.faults {
                let Some(gathered) = key(sum.origin).map(|key| sites.entry(key).or_default()) else { continue };
                gathered.site.cost.add(sum.cost);
                if let Some(site) = sum.origin.stack().and_then(|stack| charges.get(&stack)) {
                    gathered.contexts.0.add(site.context.clone(), sum.cost.faults);
                    let is_heap = site.source == Source::Allocator && heaps.contains(&sum.origin);
                    if is_heap || site.source == Source::Arena {
                        gathered.arena_faults = gathered.arena_faults.saturating_add(sum.cost.faults);
                    }
                }
                sum.line
                    .iter()
                    .filter_map(|line| charges.get(line))
                    .for_each(|line| gathered.lines.add(line, sum.cost));
            }
            for (sum, charged) in sums.requests.iter().filter_map(|sum| Some((sum, charges.get(&sum.stack)?))) {
                let site = &mut sites.entry(charged.key).or_default().site;
                site.smallest_bytes =
                    if site.calls == 0 { sum.smallest_bytes } else { site.smallest_bytes.min(sum.smallest_bytes) };
                site.largest_bytes = site.largest_bytes.max(sum.largest_bytes);
                site.calls = site.calls.saturating_add(sum.count);
                site.mapped_bytes = site.mapped_bytes.saturating_add(sum.bytes);
            }
            for sum in &sums.releases {
                if let (Some(key), Some(release)) = (key(sum.origin), charges.get(&sum.stack)) {
                    let seen = sites.entry(key).or_default().releases.entry((release.key, sum.call)).or_default();
                    seen.0.add(release.context.clone(), sum.bytes);
                }
            }
            for (range, site) in sums.ranges.iter().filter_map(|range| Some((range, charges.get(&range.stack)?))) {
                let range = AddressRange { pid: range.pid, start: range.start, end: range.end };
                sites.entry(site.key).or_default().ranges.insert(range);
            }
        }
        if let Some(held) = self.held() {
            for (holders, is_peak) in [(held.at_peak, true), (held.at_end, false)] {
                for (key, bytes) in holders.into_iter().filter_map(|(origin, bytes)| Some((key(origin)?, bytes))) {
                    let site = &mut sites.entry(key).or_default().site;
                    let sum = if is_peak { &mut site.held_at_peak_bytes } else { &mut site.held_at_end_bytes };
                    *sum = Some(sum.unwrap_or(0).saturating_add(bytes));
                }
            }
            for Gathered { site, .. } in sites.values_mut() {
                site.held_at_peak_bytes.get_or_insert(0);
                site.held_at_end_bytes.get_or_insert(0);
            }
        }
        let mut sites: Vec<Site> = sites.into_iter().map(|(key, gathered)| gathered.finish(key)).collect();
        sites.retain(|site| site.cost.faults > 0 || site.held_at_peak_bytes.max(site.held_at_end_bytes) > Some(0));
        sites.sort_by_key(|site| Reverse(site.cost.fault_ns));
        Some(sites)
    }

    /// The lines that took faults, costliest first. `None` if the recording has no single faults with their lines.
    pub fn faulting_lines(&self, limit: usize) -> Option<Vec<FaultingLine>> {
        self.site_sums().next()?;
        let (charges, mut lines) = (self.charges(), Lines::default());
        let unsampled =
            Charged { key: (NOT_SAMPLED, None, None, None), source: Source::Direct, context: Default::default() };
        for sum in self.site_sums().flat_map(|sums| &sums.faults) {
            lines.add(sum.line.and_then(|line| charges.get(&line)).unwrap_or(&unsampled), sum.cost);
        }
        Some(lines.costliest(limit))
    }

    /// The sites that each asked for a good part of `mapping`. The kernel joins like neighbours, so there can be several.
    pub(crate) fn name_of(&self, mapping: &Mapping) -> Option<String> {
        let addresses = mapping.addresses.as_ref()?;
        let ranges = self.site_sums().flat_map(|sums| &sums.ranges).filter(|range| Some(range.pid) == mapping.pid);
        let ranges: BTreeSet<_> = ranges.map(|range| (range.stack, range.start, range.end)).collect();
        let mut owned = BTreeMap::<Key<'a>, rangemap::RangeSet<u64>>::new();
        for (stack, start, end) in ranges {
            let shared = start.max(addresses.start)..end.min(addresses.end);
            if let Some(site) = self.recording.charged(stack).filter(|_| !shared.is_empty()) {
                owned.entry(site.key).or_default().insert(shared);
            }
        }
        let mut sites = Counts::default();
        for (key, ranges) in owned {
            sites.add(key, ranges.iter().map(|range| range.end - range.start).sum());
        }
        let sites = sites.top(MOST_PER_MAPPING, |key, bytes| (bytes >= mapping.resident_bytes / 4).then_some(key));
        let names = sites.into_iter().flatten().map(|key| Contexts::default().place(key).text());
        names.reduce(|names, next| format!("{names}, {next}"))
    }
}
