//! A vector that is faulted in again and again, beside one that is faulted in once.

use std::hint::black_box;

const BYTES: usize = 40 << 20;

#[inline(never)]
fn keep_index() -> Vec<u8> {
    vec![2; BYTES]
}

#[inline(never)]
fn new_buffer() -> Vec<u8> {
    vec![1; BYTES] // allocates
}

fn main() {
    let index = black_box(keep_index());
    for _ in 0..5 {
        black_box(new_buffer());
    }
    black_box(index);
}
