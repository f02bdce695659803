//! The live model.
