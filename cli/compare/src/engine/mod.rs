//! Running arms: [`session`] has the rounds, [`runner`] one run, and [`process`] one child process.

mod command;
mod host;
mod input;
mod prime;
mod process;
mod runner;
mod session;

pub use command::{AdviceRefused, CommandFailed};
pub use host::huge_page_host;
pub use session::compare;
pub(crate) use session::{Trace, compare_on};
