//! Turns a run into raw records, with no branch on what an access does: in a trace that misses, that is as good as random.

use super::block::{Block, Operand, Value};
use crate::access::{LOAD, MAX_RECORD, RECORD_HEAD, STORE};
use crate::record::Kind;

/// One access of a block. Its variables are indices into those of all blocks, of which the first stays 0.
pub(super) struct Template {
    address_offset: u64,
    value_offset: u64,
    address_variable: u32,
    value_variable: u32,
    /// The record's kind and width.
    head: [u8; 2],
    len: u8,
    shift: u8,
    is_by_position: bool,
}

/// The accesses of `block`, whose variables start at `first_variable`.
pub(super) fn templates(block: &Block, first_variable: usize, skips_fetches: bool) -> Box<[Template]> {
    let steps = block.steps().iter().filter(|step| step.kind != Kind::Fetch || !skips_fetches);
    let templates = steps.flat_map(|step| step.pieces()).map(|piece| {
        let value = if let Some(Value::Given(value)) = piece.value { value } else { Operand::default() };
        Template {
            address_offset: piece.address.offset,
            value_offset: value.offset,
            address_variable: piece.address.index_from(first_variable),
            value_variable: value.index_from(first_variable),
            head: [piece.value.map_or(LOAD, |_| STORE), piece.width],
            len: RECORD_HEAD as u8 + piece.value.map_or(0, |_| piece.width),
            shift: piece.shift,
            is_by_position: piece.value == Some(Value::ByPosition),
        }
    });
    templates.collect()
}

/// Writes the records of a run that comes after `position` accesses, and gives their length. `out` has room for as many
/// of the longest. `None` if one lies so near the end of the address space that it must be checked.
#[inline(always)]
pub(super) fn expand(templates: &[Template], variables: &[u64], mut position: u64, out: &mut [u8]) -> Option<usize> {
    let (mut filled, mut highest) = (0, 0);
    for template in templates {
        position = position.wrapping_add(1);
        let address = variables[template.address_variable as usize].wrapping_add(template.address_offset);
        let given = variables[template.value_variable as usize].wrapping_add(template.value_offset) >> template.shift;
        let value = std::hint::select_unpredictable(template.is_by_position, Value::at_position(position), given);
        let record = &mut out[filled..][..MAX_RECORD];
        record[..2].copy_from_slice(&template.head);
        record[2..RECORD_HEAD].copy_from_slice(&address.to_le_bytes());
        record[RECORD_HEAD..].copy_from_slice(&value.to_le_bytes());
        (filled, highest) = (filled + usize::from(template.len), highest.max(address));
    }
    (highest <= u64::MAX - 7).then_some(filled)
}
