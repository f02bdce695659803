//! The daemon commands.
