//! The account model.
