//! The engine and statistics of `compare` and `tune`.
//!
//! A [`Plan`] names several arms. [`compare`] runs them against each other, each run in a fresh process, and gives a
//! [`Comparison`]. [`sweep`] does that for each of several traces, and [`tune`] searches for the setting that makes a
//! command fastest. Nothing here parses arguments or prints: what must reach the user on the way goes through a
//! [`Frontend`].

mod arm;
mod comparison;
mod engine;
mod frontend;
mod gate;
mod huge_pages;
mod order;
mod statistics;
pub mod sweep;
pub mod text;
pub mod tune;
mod verdict;

pub use arm::{Arm, Flag, Footprint, ProbedRun, Run, Setup};
pub use comparison::{Comparison, Conditions, Plan};
pub use engine::{AdviceRefused, CommandFailed, compare, huge_page_host};
pub use frontend::{Frontend, Mistake};
pub use gate::{Gate, GateCheck, GateOutcome, Measure};
pub use huge_pages::{HugePageHost, HugeSize, SimulatedTlb};
pub use statistics::{FEWEST_ROUNDS, Ratio, Stop};
pub use verdict::{Finding, Verdict};
