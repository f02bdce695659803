//! A loop that decodes a batch before it does any of it, so that cache misses overlap. It is the fastest where they
//! dominate and bins cannot serve.

use faultline_memory::engine::{Access, BATCH, Cached, Width};

use crate::decode::Cursor;
use crate::totals::{Halt, Totals};

/// Replays while the cursor holds a record. On a halt, the cursor is at the record that caused it.
#[inline(always)]
pub(crate) fn run(port: &mut Cached<'_>, cursor: &mut Cursor<'_>, totals: &mut Totals) -> Result<(), Halt> {
    let mut batch = [Access { address: 0, value: 0, width: Width::WORD, store: false, ordinal: 0 }; BATCH];
    while cursor.holds(1) {
        let (mut ahead, mut len) = (*cursor, 0);
        while len < BATCH
            && let Some(access) = ahead.next()
        {
            ahead.prefetch();
            batch[len] = access;
            len += 1;
        }
        if len == 0 {
            return Err(Halt::BadRecord);
        }
        let result = port.run_batch(&mut batch[..len]);
        let done = result.as_ref().map_or_else(|(failed, _)| *failed, |()| len);
        let mut sum = *totals;
        batch[..done].iter().for_each(|access| sum.add(access.store, access.value));
        *totals = sum;
        if let Err((_, error)) = result {
            (0..done).for_each(|_| _ = cursor.next());
            return Err(error.into());
        }
        *cursor = ahead;
    }
    Ok(())
}
