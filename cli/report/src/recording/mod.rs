//! Recordings of a run, and what is made of them.

mod samples;

pub use samples::{Change, Frame, MappingChange, Mode, RuleMatch, Sample, Samples, Stack};
