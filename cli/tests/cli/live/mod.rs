//! The live commands.
