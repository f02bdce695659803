//! Growing the `brk` heap by whole huge pages.
//!
//! The kernel gives a huge page only if all of it is mapped at the first touch, and `malloc` moves the break by as
//! little as 132 KiB. So the kernel is asked for the next huge page boundary, and the program is told that it got what
//! it asked for. A break that moves down is passed on as it is, so that memory which comes back is zero.

use std::ops::Range;

use faultline_host::{huge_page_size, page_size};

/// One process's heap.
pub(super) struct Heap {
    start: u64,
    /// The break as the program knows it, and as the kernel does. A process that has just forked has neither.
    told: Option<u64>,
    real: u64,
    /// Whether a limit has refused a whole huge page. The program then gets what it asks for, and no more.
    is_exact: bool,
}

impl Heap {
    pub(super) fn starting_at(start: u64) -> Self {
        Self { start: start - start % page_size() as u64, told: None, real: 0, is_exact: false }
    }

    /// What to ask the kernel for, when the program asks for `wanted`.
    pub(super) fn request(&self, wanted: u64) -> u64 {
        let is_growth = !self.is_exact && self.told.is_some_and(|told| wanted >= told);
        wanted.checked_next_multiple_of(huge_page_size() as u64).filter(|_| is_growth).unwrap_or(wanted)
    }

    /// Takes the kernel's answer. Gives the program's answer, and the range to advise if the heap grew.
    /// `None` means that the call must be made again.
    pub(super) fn answer(&mut self, wanted: u64, real: u64) -> Option<(u64, Option<Range<u64>>)> {
        // `brk` fails by giving the old break.
        let asked = self.request(wanted);
        if real != asked && asked != wanted {
            self.is_exact = true;
            return None;
        }
        let told = if real == asked { wanted } else { self.told.unwrap_or(real) };
        let grew = real > self.real.max(self.start + page_size() as u64);
        (self.told, self.real) = (Some(told), real);
        Some((told, grew.then_some(self.start..real)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_sees_only_the_breaks_that_it_asked_for() {
        let huge = huge_page_size() as u64;
        let (start, mut heap) = (4 * huge, Heap::starting_at(4 * huge));
        assert_eq!((heap.request(0), heap.answer(0, start)), (0, Some((start, None))));
        assert_eq!(heap.request(start + 100), 5 * huge);
        assert_eq!(heap.answer(start + 100, 5 * huge), Some((start + 100, Some(start..5 * huge))));
        assert_eq!(heap.answer(start + 200, 5 * huge), Some((start + 200, None)));
        // A query, and a move down.
        assert_eq!(heap.answer(0, 5 * huge), Some((start + 200, None)));
        assert_eq!(heap.answer(start + 50, start + 50), Some((start + 50, None)));
        // A limit refuses the whole huge page, and allows what the program asked for.
        assert_eq!(heap.answer(start + 60, start + 50), None);
        assert_eq!(
            (heap.request(start + 60), heap.answer(start + 60, start + 60)),
            (start + 60, Some((start + 60, None)))
        );
        assert_eq!(heap.answer(900 * huge, start + 60), Some((start + 60, None)));
    }
}
