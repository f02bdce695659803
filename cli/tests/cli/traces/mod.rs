//! The traces commands.
