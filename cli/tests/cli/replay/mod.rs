//! The replay commands.
