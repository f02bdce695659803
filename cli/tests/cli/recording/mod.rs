//! The recording commands.
