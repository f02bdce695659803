//! Recordings of a run, and what is made of them.

mod samples;

pub use samples::{Frame, Mode, RuleMatch, Sample, Samples, Stack};
