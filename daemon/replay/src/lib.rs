//! The loops that run a trace against a memory, and the clocks of virtual CPUs.
//!
//! A [`Replay`] works in steps of some thousand accesses. Inside a step there is no timer, marker or check of a flag:
//! the code that is measured is the code that runs. Its caller does such things between steps.

mod batched;
mod binned;
mod decode;
mod fused;
mod lockstep;
mod packed;
mod pool;
mod replay;
mod totals;
mod tuned;

pub use lockstep::{Lockstep, Seat};
pub use replay::{Backend, Replay, ReplayError};
pub use totals::Totals;
