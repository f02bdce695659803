//! The loops that run a trace against a memory.
