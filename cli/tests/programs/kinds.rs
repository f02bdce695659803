//! kinds.c, in Rust.

use std::ffi::{c_int, c_long, c_ulong};
use std::hint::black_box;

const BYTES: usize = 40 << 20;
const ROUNDS: usize = 3;
const PR_SET_THP_DISABLE: c_int = 41;

unsafe extern "C" {
    safe fn getrusage(who: c_int, usage: &mut [c_long; 18]) -> c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn wait(status: Option<&mut c_int>) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn fork() -> c_int;
}

fn faults_to_fill(buffer: &mut Vec<u8>) -> c_long {
    let minor_faults = || {
        let mut usage = [0; 18];
        getrusage(0, &mut usage);
        usage[8]
    };
    let before = minor_faults();
    buffer.clear();
    buffer.resize(BYTES, 1);
    black_box(buffer);
    minor_faults() - before
}

fn main() {
    // SAFETY: this request takes no pointer.
    unsafe { prctl(PR_SET_THP_DISABLE, 1 as c_ulong, 0 as c_ulong, 0 as c_ulong, 0 as c_ulong) };
    let (mut buffer, mut repeats) = (Vec::new(), 0);
    faults_to_fill(&mut buffer);
    for _ in 0..ROUNDS {
        buffer = Vec::new();
        repeats += faults_to_fill(&mut buffer);
    }
    // SAFETY: the program has one thread.
    let child = unsafe { fork() };
    assert!(child >= 0);
    if child == 0 {
        return std::thread::sleep(std::time::Duration::from_secs(100));
    }
    let copies = faults_to_fill(&mut buffer);
    kill(child, 9);
    wait(None);
    eprintln!("{repeats} {copies}");
}
