//! What is simulated and counted. No model knows of another, of names, or of a trace's format.

mod cache_lab;
mod hierarchy;
mod layout;
mod objects;
mod page_sizes;
mod reuse;
mod sequence;
mod software_tlb;

pub(crate) use self::cache_lab::CacheLab;
pub(crate) use self::hierarchy::Hierarchy;
pub(crate) use self::layout::{Change, Loaded, ObjectKey, Owner};
pub(crate) use self::page_sizes::PageSizes;
pub(crate) use self::sequence::Sequence;
