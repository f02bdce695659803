//! One loop that decodes a record, finds its page and does the access. It is the fastest while caches hit.

use faultline_memory::engine::Port;
use faultline_trace::{LOAD, STORE};

use crate::decode::Cursor;
use crate::totals::{Halt, Totals};

/// Loads from the port's blank page take a short way, this many to a turn of the loop.
const BLANK_LOADS: usize = 5;

/// Replays while the cursor holds a record. On a halt, the cursor is at the record that caused it.
#[inline(always)]
pub(crate) fn run(port: &mut impl Port, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
    // Copies, which the compiler can keep in registers: a store to the guest might alias the originals.
    let (mut at, mut sum) = (*cursor, *totals);
    let result = run_in_registers(port, &mut at, &mut sum);
    (*cursor, *totals) = (at, sum);
    result
}

#[inline(always)]
fn run_in_registers(port: &mut impl Port, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
    'turn: while cursor.holds(BLANK_LOADS) {
        cursor.prefetch();
        'blank: {
            let Some(page) = port.blank() else { break 'blank };
            for _ in 0..BLANK_LOADS {
                // SAFETY: the cursor held that many records, and each call passes one.
                if !unsafe { cursor.pass_load_from(page) } {
                    break 'blank;
                }
                totals.add(false, 0);
            }
            continue 'turn;
        }
        // SAFETY: fewer records were passed above than the cursor held.
        unsafe { one(port, cursor, totals)? };
    }
    while cursor.holds(1) {
        // SAFETY: the cursor holds a record.
        unsafe { one(port, cursor, totals)? };
    }
    Ok(())
}

/// # Safety
/// The cursor holds a record.
#[inline(always)]
unsafe fn one(port: &mut impl Port, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
    // SAFETY: the caller's promise.
    let Some(head) = (unsafe { cursor.head() }) else { return Err(bad_record()) };
    if head.kind == LOAD {
        totals.add(false, port.load(head.address, head.width)?);
        cursor.pass(head, false);
    } else if head.kind == STORE {
        // SAFETY: the caller's promise.
        port.store(head.address, head.width, unsafe { cursor.value() })?;
        totals.add(true, 0);
        cursor.pass(head, true);
    } else {
        return Err(bad_record());
    }
    Ok(())
}

#[cold]
fn bad_record() -> Halt {
    Halt::BadRecord
}
