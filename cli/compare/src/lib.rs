//! The engine of `compare` and `tune`.
//!
//! A [`Plan`] names several arms. [`compare`] runs them against each other, each run in a fresh process. [`sweep`] does
//! that for each of several traces, and [`tune`] searches for the best setting for a command. What they find is
//! `faultline_results`' plain data. Nothing here parses arguments or prints: what must reach the user on the way goes
//! through a [`Frontend`].

mod engine;
mod frontend;
mod plan;
pub mod sweep;
pub mod tune;

pub use engine::{AdviceRefused, CommandFailed, compare, huge_page_host};
pub use frontend::{Frontend, Mistake};
pub use plan::{Plan, Recipe, Replay};
