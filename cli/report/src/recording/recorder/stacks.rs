//! The recording's tables of frames and stacks, which are written once and bounded in size.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::mem;

use super::shortened;
use crate::recording::model::{Call, SampleCount, StoredStack, Tables};
use crate::recording::reader::MOST_DEPTH;
use faultline_account::{Frame, Mode, Stack};

const MOST_STACKS: usize = 100_000;
const MOST_CALLS: usize = 500_000;
const MOST_NAME_BYTES: usize = 16 << 20;
/// Pairs of thread and stack in a slice.
const MOST_COUNTS: usize = 2048;
/// Stands for the stacks that a bound left out. They keep their phase.
const OTHERS: &str = "[other stacks]";

#[derive(Default)]
pub(super) struct StackTable {
    frames: HashMap<Frame, u32>,
    calls: HashMap<Call, u32>,
    stacks: HashMap<StoredStack, u32>,
    /// That of each stack.
    kinds: Vec<(Mode, String)>,
    name_bytes: usize,
    merged: bool,
    added: Tables,
}

impl StackTable {
    /// The number of `stack`, whose frames are indexes into `frames`. `None` if one is not.
    pub(super) fn add(&mut self, stack: &Stack, frames: &[Frame]) -> Option<u32> {
        let has_room =
            self.stacks.len() < MOST_STACKS && self.calls.len() < MOST_CALLS && self.name_bytes < MOST_NAME_BYTES;
        let frames = stack.frames.iter().take(MOST_DEPTH).map(|&index| frames.get(index as usize));
        let frames = frames.collect::<Option<Vec<_>>>().filter(|frames| !frames.is_empty())?;
        Some(self.find(stack, &frames, has_room).unwrap_or_else(|| self.others(stack.mode, stack.phase.clone())))
    }

    fn find(&mut self, stack: &Stack, frames: &[&Frame], may_add: bool) -> Option<u32> {
        let mut caller = None;
        for &frame in frames.iter().rev() {
            let frame = match self.frames.get(frame) {
                Some(&known) => known,
                None if may_add => self.add_frame(frame),
                None => return None,
            };
            caller = Some(number(&mut self.calls, &mut self.added.calls, Call(frame, caller), may_add)?);
        }
        let rule = stack.rule.clone().filter(|rule| (rule.depth as usize) < frames.len());
        let stored = StoredStack { call: caller?, mode: stack.mode, phase: stack.phase.clone(), rule };
        let number = number(&mut self.stacks, &mut self.added.stacks, stored, may_add)?;
        if self.kinds.len() < self.stacks.len() {
            self.kinds.push((stack.mode, stack.phase.clone()));
        }
        Some(number)
    }

    fn add_frame(&mut self, frame: &Frame) -> u32 {
        let number = self.frames.len() as u32;
        self.frames.insert(frame.clone(), number);
        // With the keys and punctuation around them.
        self.name_bytes += frame.function.len() + frame.file.as_ref().map_or(0, String::len) + frame.binary.len() + 80;
        let (function, file) = (shortened(&frame.function), frame.file.as_deref().map(shortened));
        self.added.frames.push(Frame { function, file, ..frame.clone() });
        number
    }

    fn others(&mut self, mode: Mode, phase: String) -> u32 {
        self.merged = true;
        let frame = Frame { function: OTHERS.to_owned(), kernel: mode != Mode::User, ..Frame::default() };
        let stack = Stack { frames: Vec::new(), mode, phase, rule: None };
        self.find(&stack, &[&frame], true).expect("a stack with a frame can always be added")
    }

    /// A slice's counts by thread and stack, in bounded room: first threads are merged, then the rarest stacks.
    pub(super) fn bounded(&mut self, mut counts: HashMap<(u32, u32), u32>) -> Vec<SampleCount> {
        if counts.len() > MOST_COUNTS {
            counts = summed(counts.into_iter().map(|((_, stack), count)| ((0, stack), count)));
        }
        if counts.len() > MOST_COUNTS {
            let mut ranked: Vec<_> = counts.into_iter().collect();
            ranked.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
            for ((_, stack), _) in &mut ranked[MOST_COUNTS..] {
                let (mode, phase) = self.kinds[*stack as usize].clone();
                *stack = self.others(mode, phase);
            }
            counts = summed(ranked.into_iter());
        }
        let mut counts: Vec<_> =
            counts.into_iter().map(|((tid, stack), count)| SampleCount(tid, stack, count)).collect();
        counts.sort_unstable();
        counts
    }

    /// The entries that no chunk holds yet.
    pub(super) fn take_added(&mut self) -> Tables {
        mem::take(&mut self.added)
    }

    pub(super) fn remark(&self) -> Option<String> {
        self.merged.then(|| format!("to bound the recording's size, some rare stacks are counted as {OTHERS}"))
    }
}

fn number<T: Clone + Eq + Hash>(
    table: &mut HashMap<T, u32>,
    added: &mut Vec<T>,
    entry: T,
    may_add: bool,
) -> Option<u32> {
    if may_add && !table.contains_key(&entry) {
        table.insert(entry.clone(), table.len() as u32);
        added.push(entry.clone());
    }
    table.get(&entry).copied()
}

fn summed(counts: impl Iterator<Item = ((u32, u32), u32)>) -> HashMap<(u32, u32), u32> {
    let mut sums = HashMap::<_, u32>::new();
    for (key, count) in counts {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
    sums
}
