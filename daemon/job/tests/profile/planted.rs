//! Small programs with known costs. Each is this test program, which runs one of them and exits before `main` when
//! [`VARIABLE`] is set: that needs no compiler where the tests run, and no test harness adds its own faults.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::support::{NAP, PATIENCE, spin};
use crate::{causes, kernel_jobs, kernel_lifetime};

const VARIABLE: &str = "FAULTLINE_PLANTED";
/// The pages of one planted mapping. Nothing else in the programs has this size.
pub(crate) const PAGES: u64 = 251;
pub(crate) const THREADS: u64 = 4;
pub(crate) const ROUNDS: u64 = 10;
pub(crate) const SLEEPS: u64 = 1000;
/// More than the probes have slots for.
pub(crate) const MANY: u64 = 4500;

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = run_if_asked;

pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    // glibc aligns a thread's arena by unmapping a random number of pages, which can be `PAGES`.
    command.env(VARIABLE, program).env("MALLOC_ARENA_MAX", "1").stdin(Stdio::null());
    command
}

pub(crate) fn mapping_bytes() -> usize {
    PAGES as usize * rustix::param::page_size()
}

extern "C" fn run_if_asked() {
    let Ok(program) = std::env::var(VARIABLE) else { return };
    // SAFETY: it has no conditions. The signal ends the program, and so every wait for it.
    unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
    match program.as_str() {
        "nothing" => {}
        "threads" => threads(),
        "family" => (0..2).for_each(|_| assert!(command("threads").status().unwrap().success())),
        "many" => (0..MANY).for_each(|_| std::thread::spawn(|| ()).join().unwrap()),
        "nap" => (std::thread::sleep(NAP), spin(NAP)).1,
        "file" => read_own_file(),
        "held-up" => held_up(),
        "hoard" => (0..100).for_each(|_| _ = map(MapFlags::POPULATE)),
        // SAFETY: not safe, which is the point: the write ends the program.
        "crash" => unsafe { std::ptr::without_provenance_mut::<u8>(64).write_volatile(1) },
        "prompted" => prompted(),
        "namespace" => kernel_jobs::in_a_new_pid_namespace(),
        "first-in-namespace" => kernel_jobs::first_in_a_pid_namespace(),
        "many-jobs" => kernel_lifetime::run_many_jobs(),
        "stay-attached" => kernel_lifetime::stay_attached(),
        "unprivileged" => kernel_lifetime::run_without_privilege(),
        other => causes::run(other),
    }
    std::process::exit(0);
}

fn map(flags: MapFlags) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so no mapping is replaced.
    unsafe { mm::mmap_anonymous(null_mut(), mapping_bytes(), access, MapFlags::PRIVATE | flags).unwrap().cast() }
}

/// One mmap, one madvise, [`PAGES`] faults and one munmap.
fn round() {
    let start = map(MapFlags::empty());
    // SAFETY: all of this stays inside the new mapping, to which nothing else refers.
    unsafe {
        mm::madvise(start.cast(), mapping_bytes(), Advice::LinuxNoHugepage).unwrap();
        (0..mapping_bytes()).step_by(rustix::param::page_size()).for_each(|at| start.add(at).write_volatile(1));
        mm::munmap(start.cast(), mapping_bytes()).unwrap();
    }
}

fn threads() {
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            let builder = std::thread::Builder::new().name("worker".to_owned());
            builder.spawn_scoped(scope, || (0..ROUNDS).for_each(|_| round())).unwrap();
        }
    });
}

/// Takes one fault on a file, [`PAGES`] times.
fn read_own_file() {
    let file = std::fs::File::open("/proc/self/exe").unwrap();
    for _ in 0..PAGES {
        // SAFETY: the kernel picks the address, and the one byte that is read lies inside the file.
        unsafe {
            let start = mm::mmap(null_mut(), 1, ProtFlags::READ, MapFlags::PRIVATE, &file, 0).unwrap();
            start.cast::<u8>().read_volatile();
            mm::munmap(start, 1).unwrap();
        }
    }
}

/// Maps, faults and unmaps until it has slept [`SLEEPS`] times, which only waiting for its address space makes it do.
fn held_up() {
    let sleeps = || procfs::process::Process::myself().unwrap().status().unwrap().voluntary_ctxt_switches.unwrap();
    while sleeps() < SLEEPS {
        read_own_file();
    }
}

/// Says that it is ready, with a second thread waiting. At the end of its input that thread does one round, and a
/// child does what [`threads`] does.
fn prompted() {
    let waiter = std::thread::spawn(|| {
        std::io::stdout().write_all(b"ready\n").unwrap();
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        round();
    });
    waiter.join().unwrap();
    assert!(command("threads").status().unwrap().success());
}
