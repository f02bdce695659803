//! Other processes: starting, supervising and advising a child, and what `/proc` says of any. It needs no probe.

pub mod advice;
mod command;
pub mod footprint;
pub mod tasks;

pub use command::{CommandObserver, ExitWatch, HeldCommand, RunningCommand, Spent, cannot_run, shell_status};
