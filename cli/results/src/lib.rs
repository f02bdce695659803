//! What `compare`, `tune` and sweeps find: the runs as plain data, the statistics on them, and the verdicts.
//!
//! Nothing here starts a process or reads a file. The engine fills these types in, and the reports draw them.

mod arm;
mod comparison;
mod fixed_time;
mod gate;
mod huge_pages;
mod objective;
pub mod statistics;
pub mod sweep;
pub mod text;
pub mod tuning;
mod verdict;

pub use arm::{Arm, Flag, MappingTotals, ProbedRun, Run, Setup};
pub use comparison::{Comparison, Conditions};
pub use fixed_time::fixed_time;
pub use gate::{Gate, GateCheck, GateOutcome, Measure};
pub use huge_pages::{HugePageHost, HugeSize, SimulatedTlb};
pub use objective::{Goal, Objective};
pub use statistics::{Ratio, Stop};
pub use verdict::{Finding, Verdict, checksum_conflict};
