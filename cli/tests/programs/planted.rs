//! A program with known costs: planted.c in Rust, which lists the steps. It has no `file`, `fork` or `unmap`.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::Read;
use std::time::{Duration, Instant};

const PROT_READ_WRITE: i32 = 3;
const MAP_PRIVATE_ANONYMOUS: i32 = 0x22;
const MADV_NOHUGEPAGE: i32 = 15;
const CLOCK_THREAD_CPUTIME_ID: i32 = 3;

unsafe extern "C" {
    fn mmap(start: *mut u8, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *mut u8;
    fn munmap(start: *mut u8, bytes: usize) -> i32;
    fn madvise(start: *mut u8, bytes: usize, advice: i32) -> i32;
    safe fn getpagesize() -> i32;
    safe fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
}

fn cpu_ns() -> i64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

/// Maps `pages` pages and writes to the first `touched`.
fn touch(pages: usize, touched: usize, unmap: bool) {
    let page = getpagesize() as usize;
    // SAFETY: the mapping is new and private, and the writes stay inside it.
    unsafe {
        let start = mmap(std::ptr::null_mut(), pages * page, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0);
        assert!(start as isize != -1 && touched <= pages);
        if touched > 0 {
            madvise(start, pages * page, MADV_NOHUGEPAGE);
        }
        (0..touched).for_each(|index| start.add(index * page).write_volatile(1));
        if unmap {
            munmap(start, pages * page);
        }
    }
}

fn look_up(times: usize) {
    let table: HashMap<usize, usize> = (0..512).map(|key| (key, key)).collect();
    black_box((0..times).filter(|round| table.contains_key(&(round % 1024))).count());
}

#[inline(never)]
fn planted_spin(rounds: usize) {
    (0..rounds).fold(1u64, |state, _| black_box(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
}

/// Takes one step, and returns the words after it.
fn step(words: &[String]) -> &[String] {
    let (name, number, mut rest) = (words[0].as_str(), words[1].parse::<usize>().unwrap(), &words[2..]);
    let (began, cpu_began) = (Instant::now(), cpu_ns());
    match name {
        "touch" | "leave" => touch(number, number, name == "touch"),
        "map" => (0..number).for_each(|_| touch(16, 0, true)),
        "hash" => look_up(number),
        "spin" => planted_spin(number),
        "sleep" => std::thread::sleep(Duration::from_millis(number as u64)),
        "threads" => {
            std::thread::scope(|scope| (0..number).for_each(|_| _ = scope.spawn(|| step(&words[2..]))));
            rest = &rest[2..];
        }
        "wait" => _ = std::io::stdin().read(&mut [0]).unwrap(),
        "exit" => std::process::exit(number as i32),
        _ => panic!("there is no step {name}"),
    }
    let (cpu, wall) = (cpu_ns() - cpu_began, began.elapsed().as_nanos());
    println!("{name} {wall} {cpu}");
    rest
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let mut rest = &words[..];
    while !rest.is_empty() {
        rest = step(rest);
    }
}
