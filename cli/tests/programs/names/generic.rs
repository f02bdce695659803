//! Uses CPU time in two copies of one generic function.

use std::hint::black_box;

#[inline(never)]
fn work<T: Default>() {
    for _ in 0..100_000_000 {
        black_box(T::default());
    }
}

fn main() {
    work::<u8>();
    work::<u64>();
}
