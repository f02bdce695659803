//! What `compare` and `tune` ask of the machine. Tests answer from a script, with no process and no clock.
//!
//! Reading a process's memory from `/proc` slows it, and can even take over the work of its exit. So a run is either
//! timed or watched, and never both.

use std::time::Duration;

use anyhow::Result;
use faultline_results::{ProbedRun, Run};

use super::Program;
use crate::Recipe;

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Timed, with its output dropped.
    Timed,
    /// Timed, with a checksum of its output.
    Checked,
    /// Untimed, with that checksum, while its memory is read.
    Watched,
    /// The same, and the user gets to see the output.
    Shown,
}

impl Kind {
    pub(crate) fn is_watched(self) -> bool {
        matches!(self, Self::Watched | Self::Shown)
    }
}

/// How to make one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) kind: Kind,
    /// The memory to touch and free just before it.
    pub(crate) primed_bytes: u64,
    /// When to give it up.
    pub(crate) deadline: Option<Duration>,
}

impl Order {
    pub(crate) fn of(kind: Kind) -> Self {
        Self { kind, primed_bytes: 0, deadline: None }
    }
}

/// Where a timed run's peak memory comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peak {
    /// Whether the kernel's high-water mark tells it. That is the mark of the largest single process.
    is_marked: bool,
    /// Whether it is otherwise worth a watched run after each timed one.
    matters: bool,
}

impl Peak {
    /// The source for programs whose watched runs went as `watched`.
    pub(crate) fn after<'a>(watched: impl IntoIterator<Item = &'a Run>, matters: bool) -> Self {
        let is_marked =
            |run: &Run| run.marked_bytes.is_some_and(|mark| run.peak_resident_bytes <= Some(mark + mark / 20));
        Self { is_marked: watched.into_iter().all(is_marked), matters }
    }
}

/// Makes runs. Each method gives nothing if an interrupt came.
pub(crate) trait Runner {
    fn run(&mut self, recipe: &Recipe, order: Order) -> Result<Option<Run>>;

    /// A watched run of a command, and what the program turned out to be made of.
    fn examine(&mut self, recipe: &Recipe, order: Order) -> Result<Option<(Run, Program)>>;

    /// A run under `stat`.
    fn probed(&mut self, recipe: &Recipe, primed_bytes: u64) -> Result<Option<ProbedRun>>;

    /// The time since this was made.
    fn elapsed(&self) -> Duration;

    /// How many runs were started.
    fn runs(&self) -> usize;

    /// A timed run with its peak memory from `peak`.
    fn timed(&mut self, recipe: &Recipe, order: Order, peak: Peak) -> Result<Option<Run>> {
        let Some(mut run) = self.run(recipe, order)? else { return Ok(None) };
        run.peak_resident_bytes.take_if(|_| !peak.is_marked);
        if peak.matters && run.peak_resident_bytes.is_none() {
            let Some(watched) = self.run(recipe, Order { kind: Kind::Watched, primed_bytes: 0, ..order })? else {
                return Ok(None);
            };
            (run.peak_resident_bytes, run.spent_ns) = (watched.peak_resident_bytes, run.spent_ns + watched.spent_ns);
        }
        Ok(Some(run))
    }
}
