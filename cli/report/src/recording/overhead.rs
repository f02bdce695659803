//! Where the samples fell: by function, source line, caller and rule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::Serialize;

use faultline_account::{Frame, Mode};
use faultline_recording::TimeRange;
use faultline_recording::model::StoredStack;
use faultline_recording::{CHAIN_LENGTH, CUT_CALLERS, Counts};

/// The order of the table of functions, or of that of sites.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    /// By samples in the function's own code and in the kernel on its behalf.
    #[default]
    Own,
    /// By samples in its own code.
    User,
    /// By samples in the kernel on its behalf.
    Kernel,
    /// By samples with the function anywhere on the stack.
    Total,
    /// By name, after the limit has kept those with the most samples of their own.
    Name,
    /// Sites by what they hold at the peak, and not by their faults' time.
    HeldAtPeak,
    /// Sites by what they hold at the end.
    HeldAtEnd,
}

impl FromStr for Sort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "own" => Ok(Self::Own),
            "self" => Ok(Self::User),
            "kernel" => Ok(Self::Kernel),
            "total" => Ok(Self::Total),
            "name" => Ok(Self::Name),
            "peak" => Ok(Self::HeldAtPeak),
            "end" => Ok(Self::HeldAtEnd),
            _ => Err("sort functions by own, self, kernel, total or name, or sites by peak or end"),
        }
    }
}

/// A function as the compiler emitted it.
#[derive(Debug, Serialize)]
pub(super) struct Function<'a> {
    pub(super) function: &'a str,
    pub(super) binary: &'a str,
    pub(super) self_samples: u64,
    /// `None` if the sampler could not see into the kernel.
    pub(super) kernel_samples: Option<u64>,
    pub(super) total_samples: u64,
    /// `self_samples` by phase.
    pub(super) phases: Vec<Named<'a>>,
    /// The part of `self_samples` in code that was inlined into it.
    pub(super) inlined: Vec<Inlined<'a>>,
    /// `self_samples` and `kernel_samples` by who called.
    pub(super) callers: Vec<Chain<'a>>,
}

impl Function<'_> {
    /// The samples in which it was the innermost function, in user code or in the kernel.
    pub(super) fn own_samples(&self) -> u64 {
        self.self_samples + self.kernel_samples.unwrap_or(0)
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Named<'a> {
    pub(super) name: &'a str,
    pub(super) samples: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Inlined<'a> {
    pub(super) function: &'a str,
    pub(super) phase: &'a str,
    pub(super) samples: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Chain<'a> {
    /// The direct caller first.
    pub(super) functions: Vec<&'a str>,
    pub(super) samples: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct Line<'a> {
    pub(super) file: &'a str,
    pub(super) line: u32,
    pub(super) function: &'a str,
    pub(super) inlined_into: Option<&'a str>,
    pub(super) phase: &'a str,
    pub(super) samples: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct RuleUse<'a> {
    /// `None` for the functions that no rule matched.
    pub(super) rule: Option<&'a str>,
    pub(super) phase: &'a str,
    pub(super) samples: u64,
    pub(super) functions: Vec<Named<'a>>,
}

fn named(counts: Counts<&str>, limit: usize) -> Vec<Named<'_>> {
    counts.top(limit, |name, samples| Named { name, samples })
}

/// A sampled stack, taken apart.
struct Seen<'a> {
    stack: &'a StoredStack,
    samples: u64,
    /// Innermost first, as `user` is.
    kernel: Vec<&'a Frame>,
    user: Vec<&'a Frame>,
    /// The user frame that the sample is charged to.
    telling: Option<&'a Frame>,
}

impl<'a> Seen<'a> {
    /// The emitted functions, innermost first.
    fn emitted(&self) -> impl Iterator<Item = &'a Frame> {
        self.user.iter().copied().filter(|frame| !frame.inlined && frame.function != CUT_CALLERS)
    }
}

/// A range's samples, ready to be counted in each way.
pub(super) struct Overhead<'a> {
    stacks: Vec<Seen<'a>>,
    sees_kernel: bool,
}

impl<'a> Overhead<'a> {
    pub(super) fn of(range: &TimeRange<'a>) -> Self {
        let seen = |(stack, samples)| {
            let (kernel, user) = range.recording.frames(stack).partition(|frame| frame.kernel);
            let telling = range.recording.telling_frames(stack).find(|frame| !frame.kernel);
            Seen { stack, samples, kernel, user, telling }
        };
        let stacks: Vec<_> = range.stacks().into_iter().map(seen).collect();
        let has_kernel = stacks.iter().any(|seen| seen.stack.mode != Mode::User);
        Self { stacks, sees_kernel: has_kernel || range.measurement.witness.kernel_samples.is_some() }
    }

    fn in_mode(&self, mode: Mode) -> impl Iterator<Item = &Seen<'a>> {
        self.stacks.iter().filter(move |seen| seen.stack.mode == mode)
    }

    pub(super) fn samples(&self, mode: Mode) -> u64 {
        self.in_mode(mode).map(|seen| seen.samples).sum()
    }

    pub(super) fn functions(&self, sort: Sort, limit: usize) -> Vec<Function<'a>> {
        #[derive(Default)]
        struct Sums<'a> {
            kernel: u64,
            total: u64,
            phases: Counts<&'a str>,
            inlined: Counts<(&'a str, &'a str)>,
            callers: Counts<Vec<&'a str>>,
        }
        let key = |frame: &'a Frame| (frame.function.as_str(), frame.binary.as_str());
        let mut sums = BTreeMap::<_, Sums<'a>>::new();
        for seen in &self.stacks {
            // Once for each function, however deep it recurses.
            for function in seen.emitted().map(key).collect::<BTreeSet<_>>() {
                sums.entry(function).or_default().total += seen.samples;
            }
            let Some(running) = seen.emitted().next() else { continue };
            let sums = sums.entry(key(running)).or_default();
            // Between a script and the code that it runs lies only the interpreter's plumbing.
            let is_script = |frame: &Frame| frame.binary == Frame::PYTHON;
            let has_script = seen.emitted().any(is_script);
            let callers = seen.emitted().skip(1).filter(|frame| !has_script || is_script(frame));
            let mut chain: Vec<_> =
                std::iter::once(running).chain(callers).map(|frame| frame.function.as_str()).collect();
            // Nameless frames of one binary say no more than one of them.
            chain.dedup_by(|outer, inner| outer == inner && outer.starts_with('['));
            let chain: Vec<_> = chain.into_iter().skip(1).take(CHAIN_LENGTH).collect();
            if !chain.is_empty() {
                sums.callers.add(chain, seen.samples);
            }
            if seen.stack.mode != Mode::User {
                sums.kernel += seen.samples;
                continue;
            }
            sums.phases.add(&seen.stack.phase, seen.samples);
            if let Some(inlined) = seen.telling.filter(|frame| frame.inlined) {
                sums.inlined.add((&inlined.function, &seen.stack.phase), seen.samples);
            }
        }
        let function = |((function, binary), sums): (_, Sums<'a>)| Function {
            function,
            binary,
            self_samples: sums.phases.total(),
            kernel_samples: self.sees_kernel.then_some(sums.kernel),
            total_samples: sums.total,
            phases: named(sums.phases, usize::MAX),
            inlined: sums.inlined.top(limit, |(function, phase), samples| Inlined { function, phase, samples }),
            callers: sums.callers.top(limit, |functions, samples| Chain { functions, samples }),
        };
        let mut functions: Vec<_> = sums.into_iter().map(function).collect();
        functions.retain(|function| sort == Sort::Total || function.own_samples() > 0);
        functions.sort_by_key(|function| {
            let kernel_samples = function.kernel_samples.unwrap_or(0);
            Reverse(match sort {
                Sort::Own | Sort::Name | Sort::HeldAtPeak | Sort::HeldAtEnd => (function.own_samples(), kernel_samples),
                Sort::User => (function.self_samples, kernel_samples),
                Sort::Kernel => (kernel_samples, function.self_samples),
                Sort::Total => (function.total_samples, function.self_samples),
            })
        });
        functions.truncate(limit);
        if sort == Sort::Name {
            functions.sort_by_key(|function| function.function);
        }
        functions
    }

    pub(super) fn lines(&self, limit: usize) -> Vec<Line<'a>> {
        let mut counts = Counts::default();
        for seen in self.in_mode(Mode::User) {
            if let Some(Frame { function, file: Some(file), line: Some(line), inlined, .. }) = seen.telling {
                let into = seen.emitted().next().filter(|_| *inlined).map(|frame| frame.function.as_str());
                counts.add((file.as_str(), *line, function.as_str(), into, seen.stack.phase.as_str()), seen.samples);
            }
        }
        counts.top(limit, |(file, line, function, inlined_into, phase), samples| Line {
            file,
            line,
            function,
            inlined_into,
            phase,
            samples,
        })
    }

    /// The kernel functions that were running, in faults or in anything else. Empty if the host names none.
    pub(super) fn kernel_functions(&self, mode: Mode, limit: usize) -> Vec<Named<'a>> {
        let mut counts = Counts::default();
        for seen in self.in_mode(mode) {
            if let Some(frame) = seen.kernel.first() {
                counts.add(frame.function.as_str(), seen.samples);
            }
        }
        let mut functions = named(counts, usize::MAX);
        let has_names = functions.iter().any(|function| !function.name.starts_with('['));
        functions.truncate(if has_names { limit } else { 0 });
        functions
    }

    /// The samples in faults, by the phase of the code that faulted.
    pub(super) fn fault_phases(&self) -> Vec<Named<'a>> {
        let mut counts = Counts::default();
        for seen in self.in_mode(Mode::Fault) {
            counts.add(seen.stack.phase.as_str(), seen.samples);
        }
        named(counts, usize::MAX)
    }

    /// Every rule that chose a phase, with the functions that it matched; what none matched comes last.
    pub(super) fn rules(&self, limit: usize) -> Vec<RuleUse<'a>> {
        let mut uses = BTreeMap::<_, Counts<&str>>::new();
        for seen in self.in_mode(Mode::User) {
            let rule = seen.stack.rule.as_ref();
            let matched = rule.and_then(|rule| seen.kernel.iter().chain(&seen.user).nth(rule.depth as usize).copied());
            if let Some(frame) = matched.or(seen.telling) {
                let key = (rule.map(|rule| rule.rule.as_str()), seen.stack.phase.as_str());
                uses.entry(key).or_default().add(frame.function.as_str(), seen.samples);
            }
        }
        let rule_use = |((rule, phase), counts): (_, Counts<&'a str>)| RuleUse {
            rule,
            phase,
            samples: counts.total(),
            functions: named(counts, limit),
        };
        let mut uses: Vec<_> = uses.into_iter().map(rule_use).collect();
        uses.sort_by_key(|used| (used.rule.is_none(), Reverse(used.samples)));
        uses
    }
}
