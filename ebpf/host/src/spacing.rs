//! Keeps a chore whose cost grows with the program to a small share of one core.

use std::time::{Duration, Instant};

use crate::own_cpu_ns;

/// Follows each turn of a chore with a pause that pays for its CPU time.
#[derive(Clone, Debug)]
pub struct Spacing {
    share: f64,
    shortest: Duration,
    longest: Duration,
    due: Instant,
}

impl Spacing {
    /// For a chore that may take `share` of a core, with pauses within the bounds. The first turn is due at once.
    pub fn new(share: f64, (shortest, longest): (Duration, Duration)) -> Self {
        Self { share, shortest, longest, due: Instant::now() }
    }

    /// How long it is until the next turn.
    pub fn left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Begins a turn, if one is due. It ends when the result is dropped.
    pub fn turn(&mut self) -> Option<Turn<'_>> {
        self.left().is_zero().then(|| Turn { spacing: self, began_ns: own_cpu_ns() })
    }

    fn pause_after(&self, cost: Duration) -> Duration {
        let paid_for = Duration::try_from_secs_f64(cost.as_secs_f64() / self.share);
        paid_for.unwrap_or(self.longest).clamp(self.shortest, self.longest)
    }
}

/// A turn that is being taken, by the thread that began it.
pub struct Turn<'a> {
    spacing: &'a mut Spacing,
    began_ns: u64,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let cost = Duration::from_nanos(own_cpu_ns() - self.began_ns);
        self.spacing.due = Instant::now() + self.spacing.pause_after(cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_pays_for_its_turn_within_the_bounds() {
        let bounds = (Duration::from_secs(2), Duration::from_secs(60));
        let pause = |share, seconds| Spacing::new(share, bounds).pause_after(Duration::from_secs(seconds)).as_secs();
        assert_eq!([0, 1, 5, 100].map(|seconds| pause(0.25, seconds)), [2, 4, 20, 60]);
        assert_eq!([pause(0.0, 0), pause(0.0, 1)], [60, 60]);
    }

    #[test]
    fn only_the_first_turn_is_due_at_once() {
        let day = Duration::from_secs(86_400);
        let mut spacing = Spacing::new(1.0, (day, day));
        assert!(spacing.turn().is_some());
        assert!(spacing.turn().is_none() && spacing.left() > day / 2);
    }
}
