//! Planted causes and second witnesses. The tests assert counts, and of times only what no load can change: the modules
//! named `kernel_*` also run under emulation.

mod causes;
mod fallback;
mod kernel_bursts;
mod kernel_commands;
mod kernel_events;
mod kernel_jobs;
mod kernel_kinds;
mod kernel_lifetime;
mod kernel_time;
mod planted;
mod support;
