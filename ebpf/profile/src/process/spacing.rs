//! Keeps a chore whose cost grows with the program to a small share of one core.

use std::time::{Duration, Instant};

use faultline_host::own_cpu_ns;

/// The next turn comes after this many times the CPU time of the last.
const TIME_PER_COST: u32 = 1000;

pub(super) struct Spacing {
    shortest: Duration,
    longest: Duration,
    due: Instant,
}

impl Spacing {
    /// The first turn is due at once.
    pub(super) fn between((shortest, longest): (Duration, Duration)) -> Self {
        Self { shortest, longest, due: Instant::now() }
    }

    /// Begins a turn, if one is due. It ends when the result is dropped.
    pub(super) fn turn(&mut self) -> Option<Turn<'_>> {
        (Instant::now() >= self.due).then(|| Turn { spacing: self, began_ns: own_cpu_ns() })
    }
}

pub(super) struct Turn<'a> {
    spacing: &'a mut Spacing,
    began_ns: u64,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let paid_for = Duration::from_nanos(own_cpu_ns() - self.began_ns) * TIME_PER_COST;
        self.spacing.due = Instant::now() + paid_for.clamp(self.spacing.shortest, self.spacing.longest);
    }
}
