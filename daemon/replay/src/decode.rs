//! Reads raw records in place. The phase rules count what is inlined from here as `parse`.
//!
//! The bytes may be a mapped file that others change. Each is read once, and no value read can move the cursor by more
//! than one longest record, for which there is always room.

use std::marker::PhantomData;

use faultline_memory::PAGE_SIZE;
use faultline_memory::engine::{Access, Blank, Width, prefetch};
use faultline_trace::{LOAD, MAX_RECORD, RECORD_HEAD, STORE};

/// How far ahead the trace is fetched. The processor's own prefetcher stops at each page border.
const AHEAD: usize = 2048;
/// A run of loads is compared this many at a time, which is a whole number of 32-byte vectors.
const RUN: usize = 16;
const RUN_BYTES: usize = RUN * RECORD_HEAD;

/// By a record's first two bytes, how many offsets in a page it can start at and be a valid load within the page.
/// So one comparison checks kind, width, page and border. Only four cache lines of the table are ever hot.
static LOAD_OFFSETS: [u16; 1 << 16] = {
    let mut offsets = [0; 1 << 16];
    let mut width = 1;
    while width <= 8 {
        offsets[u16::from_le_bytes([LOAD, width]) as usize] = (PAGE_SIZE - width as usize + 1) as u16;
        width *= 2;
    }
    offsets
};

/// A place in a chunk of records, always at the start of one.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    at: *const u8,
    end: *const u8,
    chunk: PhantomData<&'a [u8]>,
}

/// A record whose kind and value have not been looked at.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) kind: u8,
    pub(crate) width: Width,
    pub(crate) address: u64,
    width_bytes: u8,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(chunk: &'a [u8]) -> Self {
        Self { at: chunk.as_ptr(), end: chunk.as_ptr_range().end, chunk: PhantomData }
    }

    /// The bytes from here to the end.
    #[inline(always)]
    pub(crate) fn left(self) -> usize {
        self.end.addr() - self.at.addr()
    }

    /// Whether this many records of any length surely lie before the end.
    #[inline(always)]
    pub(crate) fn holds(self, records: usize) -> bool {
        self.at.addr() <= self.end.addr().saturating_sub(records * MAX_RECORD)
    }

    /// A cursor at the same place that ends after at most `bytes`.
    #[inline(always)]
    pub(crate) fn at_most(self, bytes: usize) -> Self {
        Self { end: self.at.wrapping_add(bytes.min(self.left())), ..self }
    }

    /// Moves to where `part`, which came from [`Cursor::at_most`], has got.
    #[inline(always)]
    pub(crate) fn catch_up(&mut self, part: Self) {
        self.at = part.at;
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        prefetch(self.at.wrapping_add(AHEAD));
    }

    /// # Safety
    /// `offset + N` bytes are left.
    #[inline(always)]
    unsafe fn bytes<const N: usize>(self, offset: usize) -> [u8; N] {
        debug_assert!(offset + N <= self.left());
        // SAFETY: the caller's promise.
        unsafe { self.at.add(offset).cast::<[u8; N]>().read() }
    }

    /// The start of the record here, or `None` if its width is invalid.
    ///
    /// # Safety
    /// The cursor [`holds`](Self::holds) a record.
    #[inline(always)]
    pub(crate) unsafe fn head(self) -> Option<Head> {
        // SAFETY: all three lie within a longest record.
        let ([kind], [width_bytes], address) = unsafe { (self.bytes(0), self.bytes(1), self.bytes(2)) };
        Some(Head { kind, width: Width::new(width_bytes)?, address: u64::from_le_bytes(address), width_bytes })
    }

    /// The word after the head. Its low bytes are the value, if the record is a store.
    ///
    /// # Safety
    /// The cursor [`holds`](Self::holds) a record.
    #[inline(always)]
    pub(crate) unsafe fn value(self) -> u64 {
        // SAFETY: the word ends with a longest record.
        u64::from_le_bytes(unsafe { self.bytes(RECORD_HEAD) })
    }

    /// Moves past the record that gave `head`.
    #[inline(always)]
    pub(crate) fn pass(&mut self, head: Head, store: bool) {
        self.at = self.at.wrapping_add(RECORD_HEAD + usize::from(head.width_bytes) * usize::from(store));
    }

    /// Moves past the record here, if it is a valid load that lies in `page`.
    ///
    /// # Safety
    /// The cursor [`holds`](Self::holds) a record.
    #[inline(always)]
    pub(crate) unsafe fn pass_load_from(&mut self, page: Blank) -> bool {
        // SAFETY: both lie within a longest record.
        let (start, address) = unsafe { (u16::from_le_bytes(self.bytes(0)), u64::from_le_bytes(self.bytes(2))) };
        if !page.starts_with(address, LOAD_OFFSETS[usize::from(start)]) {
            return false;
        }
        self.at = self.at.wrapping_add(RECORD_HEAD);
        true
    }

    /// The next access, with no branch on its kind. `None` near the end and at an invalid record.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Access> {
        // SAFETY: each is read only if the cursor holds a record.
        let (head, value) = self.holds(1).then(|| unsafe { Some((self.head()?, self.value())) })??;
        const { assert!(LOAD == STORE + 1) };
        if head.kind.wrapping_sub(STORE) > 1 {
            return None;
        }
        let store = head.kind == STORE;
        self.pass(head, store);
        Some(Access { address: head.address, value, width: head.width, store, ordinal: 0 })
    }

    /// Moves past loads from `page` that have one width and are aligned, so that none straddles.
    /// It takes them [`RUN`] at a time, by comparing masked bytes, which compiles to vector instructions. Gives how
    /// many it passed.
    #[inline(always)]
    pub(crate) fn pass_run_from(&mut self, page: Blank) -> u64 {
        // SAFETY: the head is read only if the cursor holds a record.
        let first = self.holds(1).then(|| unsafe { self.head() }).flatten();
        let Some(first) = first.filter(|head| page.starts_with(head.address, PAGE_SIZE as u16)) else { return 0 };
        let repeated = |kind: u8, width: u8, address: u64| {
            let mut run = [0; RUN_BYTES];
            for record in run.as_chunks_mut::<RECORD_HEAD>().0 {
                record[..2].copy_from_slice(&[kind, width]);
                record[2..].copy_from_slice(&address.to_le_bytes());
            }
            run
        };
        let page = !(PAGE_SIZE as u64 - 1);
        let mask = repeated(0xff, 0xff, page | u64::from(first.width_bytes - 1));
        let pattern = repeated(LOAD, first.width_bytes, first.address & page);
        let mut passed = 0;
        while self.left() >= RUN_BYTES {
            // SAFETY: that many bytes are left.
            if !matches_under(&unsafe { self.bytes(0) }, &mask, &pattern) {
                break;
            }
            (0..RUN_BYTES).step_by(64).for_each(|line| prefetch(self.at.wrapping_add(2 * AHEAD + line)));
            self.at = self.at.wrapping_add(RUN_BYTES);
            passed += RUN as u64;
        }
        passed
    }
}

#[inline(always)]
fn matches_under(bytes: &[u8; RUN_BYTES], mask: &[u8; RUN_BYTES], pattern: &[u8; RUN_BYTES]) -> bool {
    let mut differences = [0u8; 32];
    for start in (0..RUN_BYTES).step_by(32) {
        for (lane, difference) in differences.iter_mut().enumerate() {
            *difference |= bytes[start + lane] & mask[start + lane] ^ pattern[start + lane];
        }
    }
    differences == [0; 32]
}

/// The first record of a chunk that is shorter than a longest one, padded to that length. `None` if it is cut off.
pub(crate) fn pad_last(chunk: &[u8]) -> Option<[u8; MAX_RECORD]> {
    let mut record = [0; MAX_RECORD];
    record[..chunk.len()].copy_from_slice(chunk);
    let len = RECORD_HEAD + if record[0] == STORE { usize::from(record[1]) } else { 0 };
    (len <= chunk.len()).then_some(record)
}
