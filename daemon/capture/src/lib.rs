//! Records every fetch, load and store of an unmodified program, as a packed trace.
//!
//! The program runs under Valgrind, with a [`Tool`] of ours that is compiled on first use. Where that cannot be built,
//! Valgrind's own Lackey stands in. A [`Capture`] supervises the program while a thread writes the trace.

mod capture;
mod lackey;
mod notes;
mod recorded;
mod ring;
mod rows;
mod tool;

pub use capture::{Capture, Ended, Method};
pub use recorded::{Counts, Range, Recorded};
pub use tool::{Tool, ToolError};
