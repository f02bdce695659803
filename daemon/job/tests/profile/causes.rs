//! Planted programs that take faults of a known kind, or spend kernel time where it is easily missed.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, c_int};

pub(crate) const PAGES: u64 = 1500;
pub(crate) const ROUNDS: u64 = 5;
pub(crate) const DENSE_ROUNDS: u64 = 60;
pub(crate) const DENSE_CALLS: u64 = 200_000;
pub(crate) const SIGNALS: u64 = 2000;
pub(crate) const FEW_PAGES: u64 = 16;
pub(crate) const HUGE_PAGES: u64 = 4;
pub(crate) const MEMFD_BYTES: usize = 96 << 20;

/// The requests that the program `service` knows.
pub(crate) const CHURN: u8 = b'c';
pub(crate) const FORK: u8 = b'f';
pub(crate) const UNMAP: u8 = b'u';
pub(crate) const REQUEST_ROUNDS: u64 = 100;
pub(crate) const REQUEST_PAGES: u64 = 50;
pub(crate) const LARGE_BYTES: usize = 192 << 20;

pub(crate) fn bytes() -> usize {
    PAGES as usize * rustix::param::page_size()
}

pub(crate) fn run(program: &str) {
    let rounds = |round: &dyn Fn()| (0..ROUNDS).for_each(|_| round());
    let churn = |rounds| (0..rounds).for_each(|_| Range::private().touch().unmap());
    match program {
        "keep" => rounds(&|| _ = Range::private().touch()),
        "keep-and-wait" => (run("keep"), wait_for_input()).1,
        "munmap" => churn(ROUNDS),
        "churn-and-wait" => (churn(DENSE_ROUNDS), wait_for_input()).1,
        // The mapping that stays takes the place of the one that went.
        "elsewhere" => rounds(&|| (Range::private().touch().unmap(), Range::private()).0),
        "other-thread" => rounds(&|| std::thread::spawn(|| Range::private().touch()).join().unwrap().unmap()),
        "untouched" => rounds(&|| (Range::private().unmap(), Range::private().touch()).0),
        "shared" => rounds(&|| Range::map(bytes(), MAP_SHARED | MAP_ANONYMOUS, -1).small().touch().unmap()),
        "zero" => rounds(&|| Range::map(bytes(), MAP_PRIVATE, zeros().as_raw_fd()).small().touch().unmap()),
        "populate" => rounds(&|| Range::private().advise(libc::MADV_POPULATE_WRITE).unmap()),
        "dontneed" | "free" => {
            let range = Range::private();
            rounds(&|| match program {
                "dontneed" => _ = range.touch().advise(libc::MADV_DONTNEED),
                // Pages that are marked free stay until the kernel wants them.
                _ => _ = range.touch().advise(libc::MADV_FREE).advise(libc::MADV_PAGEOUT),
            });
        }
        "process_madvise" => {
            let range = Range::private();
            rounds(&|| range.touch().discard_in_halves());
        }
        "zero-reads" => read_fresh_memory_after_a_small_release(),
        "read-then-write" => rounds(&|| Range::private().read().touch().unmap()),
        "shmat" => attach_shared_memory_where_a_file_was(),
        #[cfg(target_arch = "x86_64")]
        "32-bit" => churn_with_32_bit_calls_where_a_file_was(),
        "huge-churn-and-wait" => ((0..DENSE_ROUNDS).for_each(|_| touch_huge_pages().unmap()), wait_for_input()).1,
        "one-page" => {
            let page = Range::map(1, MAP_PRIVATE | MAP_ANONYMOUS, -1);
            (0..=(ROUNDS - 1) * PAGES).for_each(|_| _ = page.touch().advise(libc::MADV_DONTNEED));
        }
        "brk" => rounds(&grow_and_trim_the_heap),
        "mremap" => rounds(&|| Range::private().touch().shrink_and_protect()),
        "fork" => write_during_and_after_a_child(),
        "huge" => _ = touch_huge_pages(),
        "signals" => fault_on_a_guard_page(),
        "memfd" => rounds(&unmap_a_memfd),
        "io_uring" => read_on_a_worker(),
        "service" => serve(),
        "calls" => {
            let mut zeros = zeros();
            (0..DENSE_CALLS).for_each(|_| zeros.read_exact(&mut [0; 3]).unwrap());
        }
        other => panic!("no planted program is called {other}"),
    }
}

/// Answers each byte of its input with one of its own, once it has done what that asks.
fn serve() {
    let page_bytes = rustix::param::page_size();
    let large = || Range::map(LARGE_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1).small().touch();
    for request in std::io::stdin().lock().bytes() {
        match request.unwrap() {
            CHURN => (0..REQUEST_ROUNDS).for_each(|_| {
                Range::map(REQUEST_PAGES as usize * page_bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1).touch().unmap()
            }),
            FORK => write_during_and_after_a_child(),
            UNMAP => large().unmap(),
            _ => {}
        }
        rustix::io::write(std::io::stdout(), b".").unwrap();
    }
}

fn wait_for_input() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn zeros() -> File {
    File::open("/dev/zero").unwrap()
}

/// Memory that nothing else refers to.
#[derive(Clone, Copy)]
struct Range {
    start: usize,
    bytes: usize,
}

impl Range {
    fn map(bytes: usize, flags: c_int, file: c_int) -> Self {
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let start = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self { start: start as usize, bytes }
    }

    fn private() -> Self {
        Self::map(bytes(), MAP_PRIVATE | MAP_ANONYMOUS, -1).small()
    }

    fn small(self) -> Self {
        self.advise(libc::MADV_NOHUGEPAGE)
    }

    fn advise(self, advice: c_int) -> Self {
        // SAFETY: nothing refers to the range.
        assert_eq!(unsafe { libc::madvise(self.start as _, self.bytes, advice) }, 0);
        self
    }

    fn protect(self, access: c_int) {
        // SAFETY: nothing refers to the range.
        assert_eq!(unsafe { libc::mprotect(self.start as _, self.bytes, access) }, 0);
    }

    fn touch(self) -> Self {
        for address in (self.start..self.start + self.bytes).step_by(rustix::param::page_size()) {
            // SAFETY: the address is inside the range, which is mapped.
            unsafe { (address as *mut u8).write_volatile(1) };
        }
        self
    }

    fn read(self) -> Self {
        for address in (self.start..self.start + self.bytes).step_by(rustix::param::page_size()) {
            // SAFETY: the address is inside the range, which is mapped.
            unsafe { (address as *const u8).read_volatile() };
        }
        self
    }

    /// Before Linux 6.13 `process_madvise` cannot discard, so then it pages out what was marked free.
    fn discard_in_halves(self) {
        let half = self.bytes / 2;
        let halves = [0, half].map(|offset| libc::iovec { iov_base: (self.start + offset) as _, iov_len: half });
        let own = rustix::process::pidfd_open(rustix::process::getpid(), rustix::process::PidfdFlags::empty()).unwrap();
        // SAFETY: the array outlives the call, and nothing refers to its ranges.
        let advise = |advice: c_int| unsafe {
            libc::syscall(libc::SYS_process_madvise, own.as_raw_fd(), halves.as_ptr(), 2, advice, 0)
        };
        if advise(libc::MADV_DONTNEED) < 0 {
            self.advise(libc::MADV_FREE);
            assert_eq!(advise(libc::MADV_PAGEOUT) as usize, self.bytes);
        }
    }

    fn unmap(self) {
        // SAFETY: nothing refers to the range.
        assert_eq!(unsafe { libc::munmap(self.start as _, self.bytes) }, 0);
    }

    fn shrink_and_protect(self) {
        let bytes = rustix::param::page_size();
        // SAFETY: nothing refers to the range.
        assert_eq!(unsafe { libc::mremap(self.start as _, self.bytes, bytes, 0) } as usize, self.start);
        Self { bytes, ..self }.protect(libc::PROT_READ);
    }
}

fn read_fresh_memory_after_a_small_release() {
    let fresh = [(); ROUNDS as usize].map(|()| Range::private());
    Range::map(FEW_PAGES as usize * rustix::param::page_size(), MAP_PRIVATE | MAP_ANONYMOUS, -1).touch().unmap();
    for range in fresh {
        range.read().unmap();
    }
}

/// Maps and unmaps a file, and gives the place where it was.
fn place_of_a_file(flags: c_int) -> Range {
    let range = Range::map(bytes(), MAP_PRIVATE | flags, File::open("/proc/self/exe").unwrap().as_raw_fd());
    Range { bytes: 1, ..range }.read();
    range.unmap();
    range
}

fn attach_shared_memory_where_a_file_was() {
    let range = place_of_a_file(0);
    // SAFETY: nothing is mapped at the address.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, bytes(), 0o600);
        let start = libc::shmat(id, range.start as _, 0);
        libc::shmctl(id, libc::IPC_RMID, null_mut());
        assert_eq!(start as usize, range.start);
    }
    range.touch();
}

#[cfg(target_arch = "x86_64")]
fn churn_with_32_bit_calls_where_a_file_was() {
    const MMAP2: usize = 192;
    const MUNMAP: usize = 91;
    let range = place_of_a_file(libc::MAP_32BIT);
    let call = |mut number: usize| {
        // SAFETY: both calls are about `range`, to which nothing refers. The two registers that Rust keeps for itself
        // are put back.
        unsafe {
            std::arch::asm!(
                "push rbx", "push rbp", "mov ebx, {start:e}", "xor ebp, ebp", "int 0x80", "pop rbp", "pop rbx",
                start = in(reg) range.start, inout("rax") number, in("rcx") range.bytes,
                in("rdx") libc::PROT_READ | libc::PROT_WRITE, in("rsi") MAP_PRIVATE | MAP_ANONYMOUS, in("rdi") -1,
            );
        }
        number
    };
    for _ in 0..ROUNDS {
        assert_eq!(call(MMAP2), range.start);
        range.small().touch();
        assert_eq!(call(MUNMAP), 0);
    }
}

fn grow_and_trim_the_heap() {
    // SAFETY: nothing allocates meanwhile, and the heap ends as it began.
    unsafe {
        let start = (libc::sbrk(bytes().cast_signed()) as usize).next_multiple_of(rustix::param::page_size());
        Range { start, bytes: bytes() }.small().touch();
        libc::sbrk(-bytes().cast_signed());
    }
}

/// The first range is copied. The second is written only when the child has gone, so it is not.
fn write_during_and_after_a_child() {
    let [copied, kept] = [(); 2].map(|()| Range::private().touch());
    // SAFETY: the program has one thread, and the child only waits to be killed.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::sleep(100);
            libc::_exit(0);
        }
        copied.touch();
        libc::kill(child, libc::SIGKILL);
        libc::waitpid(child, null_mut(), 0);
    }
    kept.touch();
}

fn touch_huge_pages() -> Range {
    let huge = faultline_host::huge_page_size();
    let room = Range::map((HUGE_PAGES as usize + 1) * huge, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    let range = Range { start: room.start.next_multiple_of(huge), bytes: room.bytes - huge };
    let before = faultline_host::Rusage::of_thread().faults;
    range.advise(libc::MADV_HUGEPAGE).touch();
    assert!(faultline_host::Rusage::of_thread().faults - before < 100, "this host gives no huge pages");
    room
}

fn fault_on_a_guard_page() {
    static GUARD: std::sync::OnceLock<Range> = std::sync::OnceLock::new();
    extern "C" fn open_guard(_: c_int) {
        GUARD.get().unwrap().protect(libc::PROT_READ | libc::PROT_WRITE);
    }
    let guard = GUARD.get_or_init(|| Range::map(1, MAP_PRIVATE | MAP_ANONYMOUS, -1).touch());
    // SAFETY: the handler makes one system call.
    unsafe { libc::signal(libc::SIGSEGV, open_guard as extern "C" fn(c_int) as libc::sighandler_t) };
    for _ in 0..SIGNALS {
        guard.protect(libc::PROT_NONE);
        guard.touch();
    }
}

/// The mapping is the last reference to the file, so the kernel frees the pages after `munmap` has ended.
fn unmap_a_memfd() {
    let file = rustix::fs::memfd_create("guest", rustix::fs::MemfdFlags::empty()).unwrap();
    let range = Range::map(MEMFD_BYTES, MAP_SHARED, file.as_raw_fd());
    rustix::fs::ftruncate(&file, MEMFD_BYTES as u64).unwrap();
    drop(file);
    range.advise(libc::MADV_POPULATE_WRITE).unmap();
}

fn read_on_a_worker() {
    use io_uring::{IoUring, opcode, squeue, types};
    let (mut ring, zeros, range) = (IoUring::new(1).expect("io_uring is allowed"), zeros(), Range::private());
    let read = opcode::Read::new(types::Fd(zeros.as_raw_fd()), range.start as _, range.bytes as u32);
    // SAFETY: the file and the range outlive the wait.
    unsafe { ring.submission().push(&read.build().flags(squeue::Flags::ASYNC)).unwrap() };
    ring.submit_and_wait(1).unwrap();
    assert_eq!(ring.completion().next().unwrap().result() as usize, range.bytes);
}
