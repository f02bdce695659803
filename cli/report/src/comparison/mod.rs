//! The comparison model.
