//! Counts of the mapping calls that this crate has made, for the process and for each thread.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Purpose;

/// How often one call was made, and over how many bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Calls made, refused ones included.
    pub count: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

/// A [`Tally`] for each call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls of `mmap`.
    pub mmap: Tally,
    /// Calls of `munmap`.
    pub munmap: Tally,
    /// Calls of `madvise`.
    pub madvise: Tally,
}

impl Counts {
    /// The calls made after `earlier` was read.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::wrapping_sub)
    }

    /// These calls and `other`'s together.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        let tally = |a: Tally, b: Tally| Tally { count: with(a.count, b.count), bytes: with(a.bytes, b.bytes) };
        Self {
            mmap: tally(self.mmap, other.mmap),
            munmap: tally(self.munmap, other.munmap),
            madvise: tally(self.madvise, other.madvise),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Call {
    Mmap,
    Munmap,
    Madvise,
}

/// Count and bytes, by purpose and call.
static PROCESS: [[[AtomicU64; 2]; 3]; Purpose::ALL.len()] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; 3] }; Purpose::ALL.len()];

thread_local! {
    static THREAD: Cell<Counts> = Cell::default();
}

pub(crate) fn count(call: Call, purpose: Purpose, bytes: usize) {
    let [count, total] = &PROCESS[purpose as usize][call as usize];
    count.fetch_add(1, Relaxed);
    total.fetch_add(bytes as u64, Relaxed);
    let mut one = Counts::default();
    *match call {
        Call::Mmap => &mut one.mmap,
        Call::Munmap => &mut one.munmap,
        Call::Madvise => &mut one.madvise,
    } = Tally { count: 1, bytes: bytes as u64 };
    THREAD.set(THREAD.get().plus(one));
}

/// The calls that the process has made for one purpose.
pub fn purpose_counts(purpose: Purpose) -> Counts {
    let [mmap, munmap, madvise] = PROCESS[purpose as usize]
        .each_ref()
        .map(|[count, bytes]| Tally { count: count.load(Relaxed), bytes: bytes.load(Relaxed) });
    Counts { mmap, munmap, madvise }
}

/// The calls that the process has made.
pub fn process_counts() -> Counts {
    Purpose::ALL.into_iter().map(purpose_counts).fold(Counts::default(), Counts::plus)
}

/// The calls that this thread has made.
pub fn thread_counts() -> Counts {
    THREAD.get()
}
