//! What the commands that watch a run print: `stat`'s result, its rows per interval, and `trace`'s lines.

mod event_lines;
mod interval;
mod stat;
#[cfg(test)]
mod tests;

pub use event_lines::{EVENT_HEADER, EventLine, EventSummary};
pub use faultline_account::outcome::{Program, RunningJob};
pub use interval::{Interval, IntervalTable};
pub use stat::Stat;
