//! Turns unwound stacks into names and phases.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use faultline_account::{Frame, Mode, RuleMatch, Sample, Samples, Stack};

use super::binary::{Binary, Place};
use super::collector::{Pending, Queue, RawStack};
use super::rules::{Matches, Rule, Rules};
use super::symbols::Symbol;
use super::{ThreadTally, UNMATCHED_PHASE, kernel};

/// Past this many places the cache starts afresh.
const MOST_PLACES: usize = 1 << 17;
/// A gap is worth a remark when it touches one sample in this many.
const NOTABLE: u64 = 10;

/// The frames at one place, innermost first, each with the rules that it matches.
type Resolved = Arc<[(Frame, Matches)]>;

#[derive(Default)]
pub(super) struct Resolver {
    rules: Rules,
    /// Whether the samples are of this process.
    own: bool,
    places: HashMap<Place, Resolved>,
    matches: HashMap<(String, Option<String>, bool), Matches>,
    pub(super) threads: BTreeMap<u32, ThreadTally>,
    pub(super) lost: u64,
    user_samples: u64,
    /// User samples by what keeps their code from being named in full.
    gaps: BTreeMap<String, u64>,
    fed_samples: u64,
    fed_without_callers: u64,
}

impl Resolver {
    pub(super) fn new(rules: Rules, own: bool) -> Self {
        Self { rules, own, ..Self::default() }
    }

    /// Adds `pending` to the threads' tallies.
    pub(super) fn count(&mut self, pending: Pending) {
        self.lost += pending.lost;
        for (tid, count) in pending.kernel {
            *self.threads.entry(tid).or_default().kernel.get_or_insert(0) += count;
        }
        for ((tid, places), count) in pending.user {
            let resolved = self.resolve_all(&places);
            let phase = self.choose(&resolved).map_or(UNMATCHED_PHASE, |(_, rule)| rule.phase()).to_owned();
            *self.threads.entry(tid).or_default().phases.entry(phase).or_default() += count;
            self.user_samples += count;
            if let Some(gap) = gap(places.first().map(|place| &*place.binary)) {
                *self.gaps.entry(gap).or_default() += count;
            }
        }
    }

    /// What keeps a notable share of the samples from their phase.
    pub(super) fn remarks(&self) -> Vec<String> {
        let notable = self.gaps.iter().filter(|&(_, count)| count * NOTABLE >= self.user_samples && *count > 1);
        notable.map(|(gap, _)| gap.clone()).collect()
    }

    /// Names the samples of `queue`.
    pub(super) fn batch(&mut self, queue: Queue, period_ns: u64, kernel_stacks: bool) -> Samples {
        let mut batch =
            Samples { period_ns, kernel_stacks, mappings: queue.mappings, lost: queue.lost, ..Samples::default() };
        let mut frame_ids = HashMap::new();
        #[expect(clippy::mutable_key_type, reason = "a binary is hashed by its address, not by its caches")]
        let mut stack_ids = HashMap::new();
        for sample in &queue.samples {
            let stack = *stack_ids.entry(&sample.stack).or_insert_with(|| {
                let stack = self.name(&sample.stack, kernel_stacks, |frame| match frame_ids.get(frame) {
                    Some(&id) => id,
                    None => {
                        let id = batch.frames.len() as u32;
                        batch.frames.push(frame.clone());
                        frame_ids.insert(frame.clone(), id);
                        id
                    }
                });
                batch.stacks.push(stack);
                batch.stacks.len() as u32 - 1
            });
            batch.samples.push(Sample { time_ns: sample.time_ns, tid: sample.tid, stack, count: sample.count });
            if sample.stack.mode == Mode::User {
                self.fed_samples += 1;
                self.fed_without_callers += u64::from(!sample.stack.whole);
            }
        }
        batch.remarks = self.remarks();
        if !self.own && self.fed_without_callers * NOTABLE >= self.fed_samples && self.fed_without_callers > 1 {
            batch.remarks.push(MISSING_CALLERS.to_owned());
        }
        if !kernel_stacks {
            batch.remarks.push("kernel functions were not sampled: that needs CAP_PERFMON".to_owned());
        } else if !kernel::has_symbols() {
            batch
                .remarks
                .push("kernel functions have no names: /proc/kallsyms hides them without CAP_SYSLOG".to_owned());
        }
        batch
    }

    fn name(&mut self, raw: &RawStack, kernel_stacks: bool, mut intern: impl FnMut(&Frame) -> u32) -> Stack {
        let mut mode = raw.mode;
        let mut frames = Vec::new();
        let kernel_frame = |function: &str| Frame {
            function: function.to_owned(),
            binary: "[kernel]".to_owned(),
            kernel: true,
            ..Frame::default()
        };
        for (depth, address) in raw.kernel.iter().enumerate() {
            // Callers are return addresses, which may lie just past the function.
            let function = kernel::function(address.wrapping_sub((depth > 0).into())).unwrap_or("[kernel]");
            if kernel::handles_faults(function) {
                mode = Mode::Fault;
            }
            frames.push(intern(&kernel_frame(function)));
        }
        if frames.is_empty() && mode != Mode::User {
            // Where the kernel's stacks are seen, this is only the time that it spends with interrupts off.
            let name = match (mode, kernel_stacks) {
                (Mode::Fault, true) => "[fault entry and return]",
                (Mode::Fault, false) => "[page fault]",
                _ => "[kernel]",
            };
            frames.push(intern(&kernel_frame(name)));
        }
        // A kernel without symbols would be one nameless frame many times over.
        frames.dedup();

        let resolved = self.resolve_all(&raw.user);
        let chosen = self.choose(&resolved);
        let phase = chosen.map_or(UNMATCHED_PHASE, |(_, rule)| rule.phase()).to_owned();
        let rule =
            chosen.map(|(depth, rule)| RuleMatch { rule: rule.to_string(), depth: (frames.len() + depth) as u32 });
        frames.extend(resolved.iter().flat_map(|place| place.iter()).map(|(frame, _)| intern(frame)));
        if frames.is_empty() {
            frames.push(intern(&Frame { function: "[unknown]".to_owned(), ..Frame::default() }));
        }
        Stack { frames, mode, phase, rule }
    }

    fn choose(&self, resolved: &[Resolved]) -> Option<(usize, &Rule)> {
        self.rules.choose(resolved.iter().flat_map(|place| place.iter()).map(|&(_, matches)| matches), self.own)
    }

    fn resolve_all(&mut self, places: &[Place]) -> Vec<Resolved> {
        if self.places.len() > MOST_PLACES {
            self.places.clear();
            self.matches.clear();
        }
        places.iter().map(|place| self.resolve(place)).collect()
    }

    fn resolve(&mut self, place: &Place) -> Resolved {
        if let Some(known) = self.places.get(place) {
            return known.clone();
        }
        let binary = place.binary.name();
        let mut symbols = place.binary.symbols().find(place.address);
        if symbols.is_empty() {
            let function = if place.binary.is_file() { format!("[{binary}]") } else { binary.clone() };
            symbols.push(Symbol { function, file: None, line: None });
        }
        let is_ours = place.binary.is_this_program();
        let outermost = symbols.len() - 1;
        let describe = |(depth, Symbol { function, file, line })| {
            let matches = *(self.matches.entry((function.clone(), file.clone(), is_ours)))
                .or_insert_with(|| self.rules.matches(&function, file.as_deref(), is_ours));
            (Frame { function, file, line, binary: binary.clone(), inlined: depth < outermost, kernel: false }, matches)
        };
        let resolved: Resolved = symbols.into_iter().enumerate().map(describe).collect();
        self.places.insert(place.clone(), resolved.clone());
        resolved
    }
}

const MISSING_CALLERS: &str = "many stacks lack their callers; build with frame pointers: -fno-omit-frame-pointer for C \
                               and C++, RUSTFLAGS=\"-C force-frame-pointers=yes\" for Rust";

/// What is missing to name the code of `binary` in full.
fn gap(binary: Option<&Binary>) -> Option<String> {
    const BUILD: &str = "build it with -g (C, C++) or with debug = \"limited\" under [profile.release] (Rust)";
    let Some(binary) = binary else {
        return Some("some samples fell in code whose mapping is unknown; they count as user_other".to_owned());
    };
    let name = binary.name();
    if !binary.is_file() || binary.is_runtime() || binary.symbols().has_debug_info() {
        None
    } else if !binary.is_readable() {
        Some(format!("{name} could not be read, so its functions have no names and no phases"))
    } else if binary.symbols().is_stripped() {
        Some(format!(
            "{name} is stripped, so its functions have no names and no phases; install its debug package, or {BUILD}"
        ))
    } else {
        Some(format!(
            "{name} has no debug info, so inlined code takes the phase of its caller and has no lines; {BUILD}"
        ))
    }
}
