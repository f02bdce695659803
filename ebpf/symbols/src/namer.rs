//! Turns places into frames, and frames into phases and sites.

use std::collections::HashMap;
use std::sync::Arc;

use faultline_account::rules::{Matches, Rules};
use faultline_account::{Frame, RuleMatch, SiteMatch};

use crate::binary::{Binary, Place};
use crate::symbols::Symbol;
use crate::tail_calls::TailCalls;

/// Past this many places the caches start afresh.
const MOST_PLACES: usize = 1 << 17;

/// The frames at one place, innermost first, each with the rules that it matches.
type Resolved = Arc<[(Frame, Matches)]>;

/// Names stacks. It reads debug info on the calling thread, and keeps what it has read.
#[derive(Default)]
pub struct Namer {
    rules: Rules,
    places: HashMap<(u64, u64), Resolved>,
    /// By binary, function and file.
    matches: HashMap<(u64, String, Option<String>), Matches>,
    tail_calls: TailCalls,
}

/// A stack with its names.
pub struct NamedStack<'a> {
    rules: &'a Rules,
    places: Vec<Resolved>,
}

impl Namer {
    /// A namer that gives phases by `rules`.
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The frames at `places`, which are innermost first.
    pub fn name(&mut self, places: &[Place]) -> NamedStack<'_> {
        if self.places.len().max(self.matches.len()) > MOST_PLACES {
            (self.places, self.matches, self.tail_calls) = Default::default();
        }
        NamedStack { places: places.iter().map(|place| self.resolve(place)).collect(), rules: &self.rules }
    }

    /// Like [`Self::name`], with the callers that tail calls have taken off the stack.
    pub fn name_call(&mut self, places: &[Place]) -> NamedStack<'_> {
        let places = self.tail_calls.restore(places);
        self.name(&places)
    }

    fn resolve(&mut self, place: &Place) -> Resolved {
        if let Some(known) = self.places.get(&place.key()) {
            return known.clone();
        }
        let is_ours = place.binary.is_this_program();
        let with_matches = |frame: Frame| {
            let matches = self.matches.entry((place.binary.id, frame.function.clone(), frame.file.clone()));
            let matches = *matches.or_insert_with(|| self.rules.matches(&frame, is_ours));
            (frame, matches)
        };
        let resolved: Resolved = frames_at(place).into_iter().map(with_matches).collect();
        if resolved[0].0.pending.is_none() {
            self.places.insert(place.key(), resolved.clone());
        }
        resolved
    }
}

impl NamedStack<'_> {
    /// Innermost first, inlined ones included.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.places.iter().flat_map(|place| place.iter()).map(|(frame, _)| frame)
    }

    /// Its phase, and the rule that gave it. `own` says whether the stack is of this process.
    pub fn phase(&self, own: bool) -> (String, Option<RuleMatch>) {
        self.rules.phase(&self.matches(), own)
    }

    /// The innermost frame outside allocators, standard libraries and language runtimes.
    pub fn site(&self) -> Option<SiteMatch> {
        Rules::site(&self.matches())
    }

    /// The frame at [`Self::site`].
    pub fn site_frame(&self) -> Option<&Frame> {
        self.frames().nth(self.site()?.depth as usize)
    }

    fn matches(&self) -> Vec<Matches> {
        self.places.iter().flat_map(|place| place.iter()).map(|&(_, matches)| matches).collect()
    }
}

/// The generated code that one feed has given out without names: its binaries, and how many late names of each it has
/// passed on.
#[derive(Default)]
pub struct Awaited(HashMap<u64, (Arc<Binary>, usize)>);

impl Awaited {
    /// Notes the generated code among `places`.
    pub fn add(&mut self, places: &[Place]) {
        for Place { binary, .. } in places.iter().filter(|place| place.binary.jit().is_some()) {
            self.0.entry(binary.id).or_insert_with(|| (binary.clone(), 0));
        }
    }

    /// The names that have come since the last call.
    pub fn take_named(&mut self) -> Vec<Frame> {
        let mut named = Vec::new();
        self.0.retain(|_, (binary, passed_on)| {
            let Some(jit) = binary.jit() else { return false };
            let has_ended = jit.has_ended();
            for number in jit.named_late(*passed_on) {
                let place = Place { binary: binary.clone(), address: number.into() };
                named
                    .extend(frames_at(&place).pop().map(|frame| Frame { pending: Some(pending_key(&place)), ..frame }));
                *passed_on += 1;
            }
            !has_ended
        });
        named
    }
}

/// At least one frame, innermost first.
fn frames_at(place: &Place) -> Vec<Frame> {
    let Place { binary, address } = place;
    let symbols = match binary.jit() {
        Some(jit) => jit.symbol(*address as u32).into_iter().collect(),
        None if let Some(lines) = binary.script_lines() => lines.symbol(*address).into_iter().collect(),
        None => binary.symbols().map(|symbols| symbols.find(*address)).unwrap_or_default(),
    };
    let within = Frame { binary: binary.name.clone(), ..Frame::default() };
    let Some(outermost) = symbols.len().checked_sub(1) else {
        let function = if binary.is_file() { format!("[{}]", binary.name) } else { binary.name.clone() };
        return vec![Frame { function, pending: binary.jit().map(|_| pending_key(place)), ..within }];
    };
    let frame = |(depth, Symbol { function, file, line })| Frame {
        function,
        file,
        line,
        inlined: depth < outermost,
        ..within.clone()
    };
    symbols.into_iter().enumerate().map(frame).collect()
}

fn pending_key(place: &Place) -> u64 {
    place.binary.id << u32::BITS | place.address
}
