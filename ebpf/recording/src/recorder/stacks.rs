//! The recording's tables of frames and stacks, which are written once and bounded in size.
//!
//! A stack that there is no room for keeps its innermost frames, so that a function which becomes hot late in a run
//! is still seen. Few such short stacks differ, so they have room of their own.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::mem;

use super::shortened;
use crate::model::{Call, SampleCount, StoredStack, Tables};
use crate::reader::MOST_DEPTH;
use faultline_account::{Frame, Mode, RuleMatch, SiteMatch, Stack};

/// Whole stacks may fill this much. Those of sites may fill twice as much, and short ones three and four times.
const MOST_STACKS: usize = 100_000;
const MOST_CALLS: usize = 500_000;
const MOST_NAME_BYTES: usize = 16 << 20;
/// How many functions a stack that is cut keeps, and the room for it, in the order in which they are tried.
const CUTS: [(usize, usize); 2] = [(4, 3), (1, 4)];
/// Pairs of thread and stack in a slice.
const MOST_COUNTS: usize = 2048;
/// The outermost frame of a stack that was cut.
pub const CUT_CALLERS: &str = "[callers not kept]";
/// Stands for the stacks of which nothing could be kept but their phase.
const OTHERS: &str = "[other stacks]";

#[derive(Default)]
pub(super) struct StackTable {
    frame_numbers: HashMap<Frame, u32>,
    call_numbers: HashMap<Call, u32>,
    stack_numbers: HashMap<StoredStack, u32>,
    /// All so far, and how many frames, calls and stacks of them have been written.
    tables: Tables,
    written: [usize; 3],
    /// The frames that may yet get names, by [`Frame::pending`].
    pending: HashMap<u64, u32>,
    name_bytes: usize,
    merged: bool,
}

impl StackTable {
    /// The number of `stack`, whose frames are indexes into `frames`. `None` if one is not.
    pub(super) fn add(&mut self, stack: &Stack, frames: &[Frame], is_sampled: bool) -> Option<u32> {
        let frames = stack.frames.iter().map(|&index| frames.get(index as usize));
        let frames = frames.collect::<Option<Vec<_>>>().filter(|frames| !frames.is_empty())?;
        let whole = self.find(stack, &frames[..frames.len().min(MOST_DEPTH)], if is_sampled { 1 } else { 2 });
        let cut = || CUTS.iter().find_map(|&(functions, room)| self.cut(stack, &frames, functions, room));
        Some(whole.or_else(cut).unwrap_or_else(|| self.others(stack)))
    }

    /// Gives the frame that waits with the same [`Frame::pending`] its name.
    pub(super) fn rename(&mut self, frame: Frame) {
        if let Some(number) = frame.pending.and_then(|key| self.pending.remove(&key)) {
            let frame = self.stored(&frame);
            self.tables.renamed.push((number, frame));
        }
    }

    /// `room` is how many times over the tables may be full for the stack to be added.
    fn find(&mut self, stack: &Stack, frames: &[&Frame], room: usize) -> Option<u32> {
        let fill = [
            self.tables.stacks.len() / MOST_STACKS,
            self.tables.calls.len() / MOST_CALLS,
            self.name_bytes / MOST_NAME_BYTES,
        ];
        let may_add = fill.iter().all(|&times| times < room);
        let mut caller = None;
        for &frame in frames.iter().rev() {
            let frame = match self.frame_numbers.get(frame) {
                Some(&known) => known,
                None if may_add => self.add_frame(frame),
                None => return None,
            };
            caller = Some(number(&mut self.call_numbers, &mut self.tables.calls, Call(frame, caller), may_add)?);
        }
        let rule = stack.rule.clone().filter(|rule| (rule.depth as usize) < frames.len());
        let site = stack.site.filter(|site| (site.depth as usize) < frames.len());
        let stored = StoredStack { call: caller?, mode: stack.mode, phase: stack.phase.clone(), rule, site };
        number(&mut self.stack_numbers, &mut self.tables.stacks, stored, may_add)
    }

    /// `stack` with only the innermost kernel function, its innermost user `functions` and its site.
    fn cut(&mut self, stack: &Stack, frames: &[&Frame], functions: usize, room: usize) -> Option<u32> {
        let mut ends = frames.iter().enumerate().filter(|(_, frame)| !frame.kernel && !frame.inlined);
        let last = ends.nth(functions - 1).map_or(frames.len(), |(depth, _)| depth);
        let last = last.max(stack.site.map_or(0, |site| site.depth as usize));
        let is_kept = |depth: &usize| *depth == 0 || (*depth <= last && !frames[*depth].kernel);
        let kept: Vec<usize> = (0..frames.len()).filter(is_kept).take(MOST_DEPTH - 1).collect();
        // A frame that is left out is taken to be the mark that stands for it.
        let new_depth = |old: u32| kept.iter().position(|&depth| depth == old as usize).unwrap_or(kept.len()) as u32;
        let cut = Stack {
            rule: stack.rule.clone().map(|rule| RuleMatch { depth: new_depth(rule.depth), ..rule }),
            site: stack.site.map(|site| SiteMatch { depth: new_depth(site.depth), ..site }),
            ..stack.clone()
        };
        let mark = Frame { function: CUT_CALLERS.to_owned(), ..Frame::default() };
        self.find(&cut, &kept.iter().map(|&depth| frames[depth]).chain([&mark]).collect::<Vec<_>>(), room)
    }

    fn add_frame(&mut self, frame: &Frame) -> u32 {
        let number = self.tables.frames.len() as u32;
        self.frame_numbers.insert(frame.clone(), number);
        self.pending.extend(frame.pending.map(|key| (key, number)));
        let stored = self.stored(frame);
        self.tables.frames.push(stored);
        number
    }

    fn stored(&mut self, frame: &Frame) -> Frame {
        // With the keys and punctuation around them.
        self.name_bytes += frame.function.len() + frame.file.as_ref().map_or(0, String::len) + frame.binary.len() + 80;
        Frame { function: shortened(&frame.function), file: frame.file.as_deref().map(shortened), ..frame.clone() }
    }

    fn others(&mut self, stack: &Stack) -> u32 {
        self.merged = true;
        let frame = Frame { function: OTHERS.to_owned(), kernel: stack.mode != Mode::User, ..Frame::default() };
        let stack = Stack { rule: None, site: None, ..stack.clone() };
        self.find(&stack, &[&frame], usize::MAX).expect("a stack with a frame can always be added")
    }

    /// A stored stack, with only its innermost function or else only its phase.
    fn simplified(&mut self, number: u32, keeps_function: bool) -> u32 {
        let StoredStack { call, mode, phase, rule, .. } = self.tables.stacks[number as usize].clone();
        let calls = std::iter::successors(Some(call), |&call| self.tables.calls[call as usize].1);
        let frames: Vec<Frame> =
            calls.map(|call| self.tables.frames[self.tables.calls[call as usize].0 as usize].clone()).collect();
        let frames: Vec<&Frame> = frames.iter().filter(|frame| frame.function != CUT_CALLERS).collect();
        let (stack, (functions, room)) = (Stack { frames: Vec::new(), mode, phase, rule, site: None }, CUTS[1]);
        let cut = keeps_function.then(|| self.cut(&stack, &frames, functions, room)).flatten();
        cut.unwrap_or_else(|| self.others(&stack))
    }

    /// A slice's counts by thread and stack, in bounded room. First threads are merged, then the rarest stacks lose
    /// their callers, and then the rarest of what is left lose all but their phase.
    pub(super) fn bounded(&mut self, mut counts: HashMap<(u32, u32), u32>) -> Vec<SampleCount> {
        if counts.len() > MOST_COUNTS {
            counts = summed(counts.into_iter().map(|((_, stack), count)| ((0, stack), count)));
        }
        for (kept, keeps_function) in [(MOST_COUNTS / 2, true), (MOST_COUNTS, false)] {
            if counts.len() > MOST_COUNTS {
                let mut ranked: Vec<_> = counts.into_iter().collect();
                ranked.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
                for ((_, stack), _) in &mut ranked[kept..] {
                    *stack = self.simplified(*stack, keeps_function);
                }
                counts = summed(ranked.into_iter());
            }
        }
        let mut counts: Vec<_> =
            counts.into_iter().map(|((tid, stack), count)| SampleCount(tid, stack, count)).collect();
        counts.sort_unstable();
        counts
    }

    /// The entries that no chunk holds yet.
    pub(super) fn take_added(&mut self) -> Tables {
        let Tables { frames, calls, stacks, renamed } = &mut self.tables;
        let [frame, call, stack] = mem::replace(&mut self.written, [frames.len(), calls.len(), stacks.len()]);
        Tables {
            frames: frames[frame..].to_vec(),
            calls: calls[call..].to_vec(),
            stacks: stacks[stack..].to_vec(),
            renamed: mem::take(renamed),
        }
    }

    pub(super) fn remark(&self) -> Option<String> {
        self.merged.then(|| format!("to bound the recording's size, some rare stacks are counted as {OTHERS}"))
    }
}

fn number<T: Clone + Eq + Hash>(
    numbers: &mut HashMap<T, u32>,
    table: &mut Vec<T>,
    entry: T,
    may_add: bool,
) -> Option<u32> {
    if may_add && !numbers.contains_key(&entry) {
        numbers.insert(entry.clone(), table.len() as u32);
        table.push(entry.clone());
    }
    numbers.get(&entry).copied()
}

fn summed(counts: impl Iterator<Item = ((u32, u32), u32)>) -> HashMap<(u32, u32), u32> {
    let mut sums = HashMap::<_, u32>::new();
    for (key, count) in counts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
    sums
}
