//! `replay`, `stat`, `top` and `trace` on every kind of target.

mod in_daemon;
mod kernel_events;
mod kernel_kinds;
mod kernel_programs;
mod programs;
mod runs;
mod screen;
mod signals;
pub(crate) mod support;
