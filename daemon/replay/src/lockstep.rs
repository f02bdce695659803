//! Keeps the clocks of virtual CPUs close, as 0sim's dynamic TSC synchronisation does: one that runs ahead of the
//! slowest is held back. No clock is ever set, so none jumps or runs backwards.

use std::sync::{Condvar, Mutex, MutexGuard};

/// The clocks of a job's virtual CPUs.
pub struct Lockstep {
    max_drift_ns: Option<u64>,
    state: Mutex<State>,
    moved: Condvar,
}

struct State {
    /// Each CPU's latest time, or `None` once it has finished.
    clocks: Vec<Option<u64>>,
    /// The CPUs that have neither arrived nor given up.
    awaited: usize,
    largest_drift_ns: u64,
}

impl State {
    /// How far `time_ns` is ahead of the slowest CPU that still runs.
    fn lead(&self, time_ns: u64) -> u64 {
        self.clocks.iter().flatten().min().map_or(0, |&slowest| time_ns.saturating_sub(slowest))
    }
}

impl Lockstep {
    /// Clocks for `cpus` CPUs, all at zero. Without `max_drift_ns`, drift is only watched.
    pub fn new(cpus: usize, max_drift_ns: Option<u64>) -> Self {
        let state = State { clocks: vec![Some(0); cpus], awaited: cpus, largest_drift_ns: 0 };
        Self { max_drift_ns, state: Mutex::new(state), moved: Condvar::new() }
    }

    /// The place of CPU `index`. Every CPU's must be taken and dropped, or the others wait for it forever.
    pub fn seat(&self, index: usize) -> Seat<'_> {
        Seat { lockstep: self, index, arrived: false, time_ns: 0 }
    }

    /// The largest lead that any CPU had over the slowest when it reported its time.
    pub fn largest_drift_ns(&self) -> u64 {
        self.state().largest_drift_ns
    }

    fn state(&self) -> MutexGuard<'_, State> {
        faultline_host::lock(&self.state)
    }
}

/// One CPU of a [`Lockstep`]. Once dropped, it holds nobody back.
pub struct Seat<'a> {
    lockstep: &'a Lockstep,
    index: usize,
    arrived: bool,
    time_ns: u64,
}

impl<'a> Seat<'a> {
    /// Waits until every CPU has arrived or been dropped, so that all start together.
    pub fn arrive(&mut self) {
        let state = self.count_arrival();
        drop(self.lockstep.moved.wait_while(state, |state| state.awaited > 0));
    }

    fn count_arrival(&mut self) -> MutexGuard<'a, State> {
        let mut state = self.lockstep.state();
        state.awaited -= usize::from(!std::mem::replace(&mut self.arrived, true));
        self.lockstep.moved.notify_all();
        state
    }

    /// Reports the CPU's time, and waits for as long as another step like the last would take it too far ahead.
    /// The slowest CPU never waits.
    pub fn report(&mut self, time_ns: u64) {
        let step_ns = time_ns.saturating_sub(self.time_ns);
        self.time_ns += step_ns;
        let Lockstep { max_drift_ns, moved, .. } = self.lockstep;
        let mut state = self.lockstep.state();
        state.clocks[self.index] = Some(self.time_ns);
        state.largest_drift_ns = state.largest_drift_ns.max(state.lead(self.time_ns));
        if let Some(limit) = max_drift_ns {
            moved.notify_all();
            drop(moved.wait_while(state, |state| state.lead(self.time_ns) > limit.saturating_sub(step_ns)));
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.count_arrival().clocks[self.index] = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two CPUs with made-up clocks: one takes `steps` of 100, the other 200 steps of 7.
    fn largest_drift(limit: Option<u64>, steps: u64) -> u64 {
        let lockstep = Lockstep::new(2, limit);
        let (mut fast, mut slow) = (lockstep.seat(0), lockstep.seat(1));
        std::thread::scope(|scope| {
            let fast = scope.spawn(move || (1..=steps).for_each(|step| fast.report(100 * step)));
            if limit.is_none() {
                fast.join().unwrap();
            }
            (1..=200).for_each(move |step| slow.report(7 * step));
        });
        lockstep.largest_drift_ns()
    }

    #[test]
    fn a_limit_bounds_the_drift_and_a_finished_cpu_holds_nobody_back() {
        assert_eq!(largest_drift(None, 50), 5000);
        assert!(largest_drift(Some(300), 50) <= 300);
        assert!(largest_drift(Some(300), 2) <= 300);
    }

    #[test]
    fn a_limit_below_one_step_still_lets_the_slowest_run() {
        assert!(largest_drift(Some(0), 50) <= 100);
    }
}
