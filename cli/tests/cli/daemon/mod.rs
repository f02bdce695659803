//! The daemon, its API and its metrics.

pub(crate) mod harness;
