//! One rule for each cause.

mod copy_on_write;
mod file_faults;
pub(crate) mod first_touch;
mod fork;
mod garbage_collection;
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
    garbage_collection::find,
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
