//! The outcome model.
