//! Where `top`'s news comes from.

mod one_run;

use std::process::ExitCode;

use anyhow::Result;
pub(super) use one_run::OneRun;

use super::state::{News, State};

pub(super) trait Source: Send {
    /// The state before any news.
    fn state(&self, colour: bool) -> State;

    /// The user now looks at this job.
    fn select(&mut self, _id: u64) {}

    /// Waits a moment, and gives news if any is due.
    fn news(&mut self) -> Result<Option<News>>;

    /// Prints what is left to say once the screen has gone.
    fn conclude(self: Box<Self>) -> Result<ExitCode>;
}
