//! Running arms. A [`session`] has the rounds, and asks a [`Runner`] for each run. [`processes`] is the real runner.

mod binaries;
mod census;
mod command;
mod host;
mod input;
mod metric;
mod prime;
mod process;
mod processes;
mod runner;
#[cfg(test)]
pub(crate) mod scripted;
mod server;
mod session;

pub(crate) use binaries::{Program, find_program};
pub(crate) use census::Heaps;
pub use command::{AdviceRefused, CommandFailed};
pub use host::huge_page_host;
pub(crate) use processes::Processes;
pub(crate) use runner::{Kind, Order, Peak, Runner};
pub use session::compare;
pub(crate) use session::{Trace, compare_on};
