//! Walks a matrix on the heap by columns.

#[inline(never)]
fn by_columns(cells: &[u64]) -> u64 {
    let mut sum = 0u64;
    for column in 0..48 {
        for row in 0..2048 {
            sum = sum.wrapping_add(cells[row * 520 + column]); // the walk
        }
    }
    sum
}

fn main() {
    let cells = vec![0u64; std::hint::black_box(2048 * 520)]; // vec
    std::hint::black_box(by_columns(std::hint::black_box(&cells)));
}
