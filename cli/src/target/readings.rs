//! What can be seen of a run while it goes on.

use faultline_account::Measurement;

/// The totals so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) measurement: Option<Measurement>,
    /// Since the replay began, which may be before measuring did.
    pub(crate) accesses: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub(crate) accesses: Option<u64>,
    pub(crate) bytes_done: Option<u64>,
    pub(crate) bytes_total: Option<u64>,
    pub(crate) elapsed_ns: Option<u64>,
}

impl Progress {
    /// How much of the traces has been read, from 0 to 1.
    pub(crate) fn share(&self) -> Option<f64> {
        Some((self.bytes_done? as f64 / self.bytes_total? as f64).min(1.0))
    }

    /// How long the rest will take at the pace so far.
    pub(crate) fn left_ns(&self) -> Option<u64> {
        let share = self.share().filter(|&share| share > 0.0)?;
        Some((self.elapsed_ns? as f64 * (1.0 - share) / share) as u64)
    }
}

impl From<faultline_job::Progress> for Progress {
    fn from(progress: faultline_job::Progress) -> Self {
        Self {
            accesses: Some(progress.accesses),
            bytes_done: Some(progress.bytes_done),
            bytes_total: progress.bytes_total,
            elapsed_ns: Some(progress.elapsed_ns),
        }
    }
}
