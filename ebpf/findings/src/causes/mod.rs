//! One rule for each cause.

mod copy_on_write;
mod file_faults;
pub(crate) mod first_touch;
mod fork;
pub(crate) mod freed_but_held;
mod garbage_collection;
pub(crate) mod growth;
pub(crate) mod huge_padding;
mod lock_waits;
mod mapping_calls;
mod read_ahead;
mod read_before_write;
mod repeat_faults;
mod shared_faults;
mod shootdowns;
mod signals;
mod stalls;
mod swapping;

use crate::{Evidence, Finding};

type Rule = fn(&Evidence<'_>) -> Option<Finding>;

pub(crate) const RULES: &[Rule] = &[
    copy_on_write::find,
    file_faults::find,
    first_touch::find,
    fork::find,
    freed_but_held::find,
    garbage_collection::find,
    growth::find,
    huge_padding::find,
    lock_waits::find,
    mapping_calls::find,
    read_ahead::find,
    read_before_write::find,
    repeat_faults::find,
    shared_faults::find,
    shootdowns::find,
    signals::find,
    stalls::find,
    swapping::find,
];
