//! The recording model.
