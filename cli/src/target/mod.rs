//! What `replay`, `stat`, `top`, `trace` and `record` look at: traces replayed here or in the daemon, a job that
//! already runs there, a command, or a process.
//!
//! [`TargetArgs::start`] gives a [`Session`], which is the same for all five. What a session started ends with it.
//! What it only attached to runs on.

mod args;
mod ending;
mod held_output;
mod local;
mod plan;
mod processes;
mod program;
mod readings;
mod remote;
mod session;
mod streams;

pub(crate) use args::{DAEMON_HEADING, JobArgs, PROGRAM_HEADING, TargetArgs, read_rules};
pub(crate) use ending::{Ending, Form};
pub(crate) use plan::{CommandOutput, Events, Plan};
pub(crate) use processes::ProcessArgs;
pub(crate) use readings::{Progress, Reading};
pub(crate) use remote::Daemon;
use session::Run;
pub(crate) use session::{Kind, Session, Subject};
pub(crate) use streams::{EventStream, SampleStream};
