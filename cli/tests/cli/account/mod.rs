//! The account commands.
