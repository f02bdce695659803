//! Running arms: [`session`] has the rounds, [`runner`] one run, and [`process`] one child process.

mod command;
mod host;
mod input;
mod prime;
mod process;
mod runner;
mod session;

pub(crate) use command::Watch;
pub use command::{AdviceRefused, CommandFailed};
pub use host::huge_page_host;
pub(crate) use runner::Runner;
pub use session::compare;
pub(crate) use session::{Trace, compare_on};
