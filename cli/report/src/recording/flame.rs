//! Stacks merged into the bars of a flame graph.

use std::collections::BTreeMap;

use faultline_account::Frame;
use faultline_recording::Recording;
use faultline_recording::model::StoredStack;

pub(super) struct Flame<'a> {
    pub(super) samples: u64,
    /// Each bar comes before those that it calls, and after those to its left.
    pub(super) bars: Vec<Bar<'a>>,
    /// The samples with each function anywhere on the stack, in bars that are left out too.
    totals: BTreeMap<Identity<'a>, (&'a Frame, u64)>,
}

pub(super) struct Bar<'a> {
    /// One of the frames that were merged; they may differ in their lines.
    pub(super) frame: &'a Frame,
    /// 0 for the outermost.
    pub(super) depth: usize,
    /// The samples to its left.
    pub(super) start: u64,
    pub(super) samples: u64,
    /// The phase of nine in ten of its samples, if there is one.
    pub(super) phase: Option<&'a str>,
}

/// A stack's frames, outermost first.
struct Path<'a> {
    frames: Vec<&'a Frame>,
    phase: &'a str,
    samples: u64,
}

impl<'a> Flame<'a> {
    /// Bars with less than `least_share` of the samples are left out.
    pub(super) fn of(recording: &'a Recording, stacks: &[(&'a StoredStack, u64)], least_share: f64) -> Self {
        let path = |&(stack, samples): &(&'a StoredStack, u64)| {
            let mut frames: Vec<_> = recording.telling_frames(stack).collect();
            frames.reverse();
            Path { frames, phase: &stack.phase, samples }
        };
        let mut paths: Vec<_> = stacks.iter().map(path).collect();
        paths.sort_by(|a, b| a.frames.iter().copied().map(identity).cmp(b.frames.iter().copied().map(identity)));
        let mut flame = Self { samples: total(&paths), bars: Vec::new(), totals: BTreeMap::new() };
        for path in &paths {
            for (function, frame) in
                path.frames.iter().map(|&frame| (identity(frame), frame)).collect::<BTreeMap<_, _>>()
            {
                flame.totals.entry(function).or_insert((frame, 0)).1 += path.samples;
            }
        }
        flame.add(&paths, 0, 0, (flame.samples as f64 * least_share).ceil() as u64);
        flame
    }

    /// Each function, with what the table of functions calls its total.
    pub(super) fn functions(&self) -> impl Iterator<Item = (&'a Frame, u64)> {
        self.totals.values().copied()
    }

    /// Adds the bars of `paths`, which are sorted and alike above `depth`. A stack's depth is bounded, and so is this
    /// recursion.
    fn add(&mut self, paths: &[Path<'a>], depth: usize, mut start: u64, least: u64) {
        let at = |path: &Path<'a>| path.frames.get(depth).copied();
        for group in paths.chunk_by(|a, b| at(a).map(identity) == at(b).map(identity)) {
            let samples = total(group);
            if let Some(frame) = at(&group[0]).filter(|_| samples >= least.max(1)) {
                let mut phases = BTreeMap::<&str, u64>::new();
                for path in group {
                    *phases.entry(path.phase).or_default() += path.samples;
                }
                let phase = phases.into_iter().find(|&(_, count)| count * 10 >= samples * 9).map(|(phase, _)| phase);
                self.bars.push(Bar { frame, depth, start, samples, phase });
                self.add(group, depth + 1, start, least);
            }
            start += samples;
        }
    }
}

/// What tells one function from another.
pub(super) type Identity<'a> = (bool, &'a str, &'a str, bool);

pub(super) fn identity(frame: &Frame) -> Identity<'_> {
    (frame.kernel, &frame.function, &frame.binary, frame.inlined)
}

fn total(paths: &[Path<'_>]) -> u64 {
    paths.iter().map(|path| path.samples).sum()
}
