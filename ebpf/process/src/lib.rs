//! Other processes: starting, supervising and advising a child, and what `/proc` says of any. It needs no probe.

pub mod advice;
mod command;
pub mod footprint;
mod members;
pub mod tasks;

pub use command::{
    CommandObserver, ExitWatch, HeldCommand, RunningCommand, SIGNAL_ECHO, Spent, cannot_run, given_variable,
    passes_on_signals, shell_status,
};
pub use members::{Members, MembersError};
