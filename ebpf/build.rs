//! Builds the probes.
fn main() {}
