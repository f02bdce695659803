//! Huge pages are resident for the sake of a small part of each.

use faultline_account::text::{bytes, counted};
use faultline_account::{Footprint, MappingPurpose};

use crate::{Cause, Evidence, Finding, is_much_memory};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    of(evidence.program?.footprint.as_ref()?)
}

pub(crate) fn of(footprint: &Footprint) -> Option<Finding> {
    let padding_bytes = footprint.parts.huge_padding.filter(|&bytes| is_much_memory(bytes, footprint))?;
    let most = footprint.padding.first()?;
    let place = match (most.purpose, &most.name) {
        (MappingPurpose::Stack, _) => counted(most.mappings, "thread stack"),
        (MappingPurpose::Heap, _) => "blocks from malloc".to_owned(),
        (_, Some(name)) => name.clone(),
        _ => counted(most.mappings, "anonymous mapping"),
    };
    let part = if most.padding_bytes > padding_bytes / 10 * 9 {
        "in".to_owned()
    } else {
        format!("{} of it in", bytes(most.padding_bytes))
    };
    let summary =
        format!("About {} is padding: parts of huge pages that hold only zeros, {part} {place}.", bytes(padding_bytes));
    let cure = match most.is_advised {
        true => "Give MADV_HUGEPAGE only to memory that is used densely, or turn off the setting that gives it.",
        false => "Give that memory MADV_NOHUGEPAGE, or start the program with PR_SET_THP_DISABLE.",
    };
    Some(Finding::of_size(Cause::HugePadding, padding_bytes, footprint.resident_bytes, summary, cure.to_owned()))
}
