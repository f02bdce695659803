//! The html model.
