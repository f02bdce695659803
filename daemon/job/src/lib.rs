//! One replay with its options and measurement.
