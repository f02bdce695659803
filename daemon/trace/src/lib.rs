//! Readers, generators and statistics for memory traces.
