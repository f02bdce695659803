//! The functions that most samples fall in, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;

use faultline_account::{Mode, Samples};

/// Past this many names the colder half is forgotten. Its samples stay in the totals.
const MOST_FUNCTIONS: usize = 4096;

/// Samples of one function, or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) total: u64,
    /// Those in its faults and system calls.
    pub(super) kernel: u64,
    /// Those of the last interval.
    pub(super) latest: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Hottest {
    functions: HashMap<String, Counts>,
    pub(super) all: Counts,
}

impl Hottest {
    /// Adds one interval's samples. Each goes to the function that holds its code, or that entered the kernel.
    pub(super) fn add(&mut self, batches: &[Samples]) {
        if batches.iter().all(|batch| batch.samples.is_empty()) {
            return;
        }
        self.functions.values_mut().chain([&mut self.all]).for_each(|counts| counts.latest = 0);
        for batch in batches {
            for sample in &batch.samples {
                let Some(stack) = batch.stacks.get(sample.stack as usize) else { continue };
                let mut frames = stack.frames.iter().filter_map(|&frame| batch.frames.get(frame as usize));
                let name =
                    frames.find(|frame| !frame.kernel && !frame.inlined).map_or("[kernel]", |frame| &frame.function);
                let number = u64::from(sample.count);
                for counts in [self.functions.entry(name.to_owned()).or_default(), &mut self.all] {
                    counts.total += number;
                    counts.latest += number;
                    counts.kernel += if stack.mode == Mode::User { 0 } else { number };
                }
            }
        }
        if self.functions.len() > MOST_FUNCTIONS {
            let kept = self.first(MOST_FUNCTIONS / 2).into_iter().map(|(name, counts)| (name.to_owned(), counts));
            self.functions = kept.collect();
        }
    }

    /// The `number` hottest. What is hot now counts as much as what was hot all along.
    pub(super) fn first(&self, number: usize) -> Vec<(&str, Counts)> {
        let mut functions: Vec<_> = self.functions.iter().map(|(name, counts)| (name.as_str(), *counts)).collect();
        let heat = |counts: Counts| {
            u128::from(counts.total) * u128::from(self.all.latest)
                + u128::from(counts.latest) * u128::from(self.all.total)
        };
        functions.sort_by_key(|&(name, counts)| (Reverse(heat(counts)), name));
        functions.truncate(number);
        functions
    }
}

#[cfg(test)]
pub(super) mod tests {
    use faultline_account::{Frame, Sample, Stack};

    use super::*;

    /// So many samples in each function, under an inlined helper.
    pub(in crate::top) fn samples<Name: ToString>(functions: impl IntoIterator<Item = (Name, Mode, u32)>) -> Samples {
        let mut batch = Samples::default();
        batch.frames.push(Frame { function: "helper".to_owned(), inlined: true, ..Frame::default() });
        for (index, (name, mode, count)) in (0..).zip(functions) {
            batch.frames.push(Frame { function: name.to_string(), ..Frame::default() });
            batch.stacks.push(Stack {
                frames: vec![0, index + 1],
                mode,
                phase: "user_other".to_owned(),
                rule: None,
                site: None,
            });
            batch.samples.push(Sample { time_ns: 0, tid: 1, stack: index, count, ip: None });
        }
        batch
    }

    #[test]
    fn a_function_that_turns_hot_late_is_found_among_very_many() {
        let mut hottest = Hottest::default();
        hottest.add(&[samples([("early", Mode::Fault, 100_000)])]);
        hottest.add(&[samples((0..3 * MOST_FUNCTIONS).map(|name| (name, Mode::User, 1)))]);
        hottest.add(&[samples([("late", Mode::User, 500)])]);
        let late = Counts { total: 500, kernel: 0, latest: 500 };
        assert_eq!(
            hottest.first(2),
            [("late", late), ("early", Counts { total: 100_000, kernel: 100_000, latest: 0 })]
        );
        assert!(hottest.functions.len() <= MOST_FUNCTIONS && hottest.all.total == 100_500 + 3 * MOST_FUNCTIONS as u64);
    }
}
