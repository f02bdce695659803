//! Samples from a timer signal, for our own threads where perf events are refused.
//!
//! The timer runs on `CLOCK_MONOTONIC`, since a CPU-clock timer fires only at the kernel's tick. Each signal is
//! therefore weighed by the CPU time that the thread has used since the one before: none if it slept, several periods
//! if a long fault held the signal back.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::{io, mem, ptr};

use spin::mutex::SpinMutex;
use spin::relax::Yield;

use super::collector::{Collector, Snapshot};
use faultline_host::{now_ns, own_cpu_ns};
use faultline_symbols::Registers;

/// The samples that a thread can take between two drains.
const CAPACITY: usize = 256;
const MOST_STACK_BYTES: usize = 8 << 10;

/// A signal carries an index into this table and not a pointer, because it can arrive after its timer is gone.
///
/// The standard mutex is not promised to be safe in a signal handler: it reads a thread-local and may wake a waiter.
/// This lock is one atomic flag. The handler only ever tries it, so it cannot deadlock with the code it interrupted.
static SLOTS: [SpinMutex<Option<Slot>, Yield>; 1024] = [const { SpinMutex::new(None) }; 1024];

struct Slot {
    tid: u32,
    period_ns: u64,
    /// The thread's CPU clock up to which samples have been given out.
    counted_ns: Option<u64>,
    buffer: Buffer,
}

struct Buffer {
    entries: Vec<Entry>,
    filled: usize,
    lost: u64,
}

#[derive(Clone)]
struct Entry {
    time_ns: u64,
    count: u32,
    registers: Registers,
    stack: Vec<u8>,
    stack_length: usize,
}

impl Buffer {
    fn new(stack_bytes: usize) -> Self {
        // Cloning writes every byte, so the handler takes no page fault that would be charged to the sampled thread.
        let entry = Entry {
            time_ns: 0,
            count: 0,
            registers: Registers::default(),
            stack: vec![1; stack_bytes],
            stack_length: 0,
        };
        Self { entries: vec![entry; CAPACITY], filled: 0, lost: 0 }
    }
}

/// A timer aimed at one thread.
pub(super) struct TimerSource {
    tid: u32,
    period_ns: u64,
    slot: usize,
    timer: Option<Timer>,
    spare: Buffer,
}

impl TimerSource {
    pub(super) fn thread(tid: u32, period_ns: u64, stack_bytes: usize) -> io::Result<Self> {
        install_handler();
        let stack_bytes = stack_bytes.min(MOST_STACK_BYTES);
        let mut fresh = Some(Slot { tid, period_ns, counted_ns: None, buffer: Buffer::new(stack_bytes) });
        let claim = |slot: &SpinMutex<Option<Slot>, Yield>| {
            let mut slot = slot.lock();
            if slot.is_none() {
                *slot = fresh.take();
            }
            fresh.is_none()
        };
        let slot =
            SLOTS.iter().position(claim).ok_or_else(|| io::Error::other("too many threads are being sampled"))?;
        let mut source = Self { tid, period_ns, slot, timer: None, spare: Buffer::new(stack_bytes) };
        source.timer = Some(Timer::start(tid, period_ns, slot)?);
        Ok(source)
    }

    /// How long a busy thread takes to fill the buffer.
    pub(super) fn lasts_ns(&self) -> u64 {
        CAPACITY as u64 * self.period_ns
    }

    pub(super) fn drain(&mut self, collector: &mut Collector) {
        if let Some(slot) = SLOTS[self.slot].lock().as_mut() {
            mem::swap(&mut slot.buffer, &mut self.spare);
        }
        collector.lose(mem::take(&mut self.spare.lost));
        let pid = std::process::id();
        for entry in &self.spare.entries[..mem::take(&mut self.spare.filled)] {
            collector.add(&Snapshot {
                pid,
                tid: self.tid,
                time_ns: entry.time_ns,
                count: entry.count,
                // Only the kernel holds a signal back for whole periods of CPU time. Two can be mere rounding.
                in_kernel: entry.count > 2,
                registers: Some(entry.registers),
                stack: &entry.stack[..entry.stack_length],
                kernel_chain: &[],
                user_chain: &[],
            });
        }
    }
}

impl Drop for TimerSource {
    fn drop(&mut self) {
        self.timer = None;
        *SLOTS[self.slot].lock() = None;
    }
}

struct Timer(libc::timer_t);

// SAFETY: the value names a timer of the process, which any thread may use; it is never dereferenced.
unsafe impl Send for Timer {}

impl Timer {
    fn start(tid: u32, period_ns: u64, slot: usize) -> io::Result<Self> {
        // SAFETY: all zeros is a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = tid.cast_signed();
        event.sigev_signo = libc::SIGPROF;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(slot);
        let mut id = ptr::null_mut();
        // SAFETY: both pointers are to live values of the right types.
        if unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut id) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let timer = Self(id);
        let period_ns = period_ns.cast_signed();
        let period = libc::timespec { tv_sec: period_ns / 1_000_000_000, tv_nsec: period_ns % 1_000_000_000 };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the timer exists, `setting` is live, and the old setting may be null.
        if unsafe { libc::timer_settime(timer.0, 0, &setting, ptr::null_mut()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(timer)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and this is its only deletion.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// The handler stays for good: a signal that is still pending when its timer goes would otherwise end the process.
fn install_handler() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: all zeros is a valid `sigaction` with an empty mask, and `handle` has the signature that SA_SIGINFO
        // asks for and calls only async-signal-safe code.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(libc::SIGPROF, &action, ptr::null_mut());
        }
    });
}

extern "C" fn handle(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t` and `ucontext_t`, and `errno` is this thread's. The
    // value is only used as an index, and checked, so a signal from elsewhere does no harm.
    let (index, registers, errno) = unsafe {
        ((*info).si_value().sival_ptr.addr(), Registers::from_signal(&*context.cast()), *libc::__errno_location())
    };
    if let Some(mut slot) = SLOTS.get(index).and_then(SpinMutex::try_lock)
        && let Some(slot) = slot.as_mut()
        && slot.tid == rustix::thread::gettid().as_raw_nonzero().get().cast_unsigned()
    {
        slot.sample(registers);
    }
    // SAFETY: `errno` is this thread's.
    unsafe { *libc::__errno_location() = errno };
}

impl Slot {
    /// Runs in the signal handler, so it must not allocate, block or panic.
    fn sample(&mut self, registers: Registers) {
        let cpu_ns = own_cpu_ns();
        let counted_ns = self.counted_ns.get_or_insert(cpu_ns.saturating_sub(self.period_ns / 2));
        let count = cpu_ns.saturating_sub(*counted_ns) / self.period_ns;
        *counted_ns += count * self.period_ns;
        if count == 0 {
            return;
        }
        let Some(entry) = self.buffer.entries.get_mut(self.buffer.filled) else {
            self.buffer.lost += count;
            return;
        };
        entry.time_ns = now_ns();
        entry.count = u32::try_from(count).unwrap_or(u32::MAX);
        entry.registers = registers;
        entry.stack_length = copy_memory(self.tid, registers.sp, &mut entry.stack);
        self.buffer.filled += 1;
    }
}

/// Copies from `address` as much as is mapped. The kernel does it, since the stack may end sooner than `into`.
fn copy_memory(tid: u32, address: u64, into: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: into.len() };
    // SAFETY: `local` describes `into`, which is borrowed mutably; the kernel checks `remote` itself.
    usize::try_from(unsafe { libc::process_vm_readv(tid.cast_signed(), &local, 1, &remote, 1, 0) }).unwrap_or(0)
}
