//! Survives the truncation of a mapped file.
//!
//! Touching a mapped page that the file no longer has raises `SIGBUS`. For a guarded range, the handler puts zero
//! pages there and sets a flag, which the owner checks before it trusts what it read. Any other `SIGBUS` goes to
//! whoever handled it before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::mm::{MapFlags, ProtFlags};

/// The most files that can be mapped at once. The handler cannot allocate or lock, so the table is fixed.
pub(crate) const SLOTS: usize = 4096;

#[derive(Debug)]
struct Slot {
    taken: AtomicBool,
    /// Odd while the range changes, so that the handler never pairs one range's start with another's end.
    turn: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    hit: AtomicBool,
}

impl Slot {
    fn set(&self, start: usize, end: usize) {
        self.turn.fetch_add(1, SeqCst);
        self.start.store(start, SeqCst);
        self.end.store(end, SeqCst);
        self.turn.fetch_add(1, SeqCst);
    }

    /// The end of the range, if it holds `address`.
    fn end_if_holding(&self, address: usize) -> Option<usize> {
        let turn = self.turn.load(SeqCst);
        let range = self.start.load(SeqCst)..self.end.load(SeqCst);
        (turn.is_multiple_of(2) && self.turn.load(SeqCst) == turn && range.contains(&address)).then_some(range.end)
    }
}

static TABLE: [Slot; SLOTS] = [const {
    Slot {
        taken: AtomicBool::new(false),
        turn: AtomicUsize::new(0),
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        hit: AtomicBool::new(false),
    }
}; SLOTS];

static FORMER: OnceLock<libc::sigaction> = OnceLock::new();
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Guards one mapped range. It must be dropped before the range is unmapped.
#[derive(Debug)]
pub(crate) struct Guard(&'static Slot);

impl Guard {
    /// `None` if every slot is taken.
    pub(crate) fn new(start: usize, len: usize) -> Option<Self> {
        // Miri has no signals.
        if !cfg!(miri) {
            FORMER.get_or_init(install);
        }
        let slot = TABLE.iter().find(|slot| slot.taken.compare_exchange(false, true, SeqCst, SeqCst).is_ok())?;
        slot.hit.store(false, SeqCst);
        slot.set(start, start + len);
        Some(Self(slot))
    }

    pub(crate) fn was_hit(&self) -> bool {
        self.0.hit.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.set(0, 0);
        self.0.taken.store(false, SeqCst);
    }
}

fn install() -> libc::sigaction {
    PAGE_SIZE.store(faultline_host::page_size(), SeqCst);
    // SAFETY: all zeros is a valid `sigaction`, both pointers are to locals, and `handle` is async-signal-safe.
    unsafe {
        let (mut action, mut former): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut former);
        former
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t`. Its address is meant only for a fault.
    let fault = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if fault.is_some_and(patch) {
        return;
    }
    // SAFETY: the former handler is called as it was registered. Without one, the default action is restored and the
    // signal raised again, to end the process as it would have ended.
    unsafe {
        match FORMER.get().filter(|former| ![libc::SIG_DFL, libc::SIG_IGN].contains(&former.sa_sigaction)) {
            Some(former) if former.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                std::mem::transmute::<usize, Handler>(former.sa_sigaction)(signal, info, context);
            }
            Some(former) => std::mem::transmute::<usize, extern "C" fn(c_int)>(former.sa_sigaction)(signal),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

/// Replaces a guarded range with zeros from the page of `address` on.
fn patch(address: usize) -> bool {
    let Some((slot, end)) = TABLE.iter().find_map(|slot| Some((slot, slot.end_if_holding(address)?))) else {
        return false;
    };
    slot.hit.store(true, SeqCst);
    let start = address & !(PAGE_SIZE.load(SeqCst) - 1);
    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
    // SAFETY: the range belongs to a file mapping that the faulting thread is reading, so it stays mapped meanwhile,
    // and its readers accept that its bytes may change.
    unsafe { rustix::mm::mmap_anonymous(start as *mut c_void, end - start, ProtFlags::READ, flags) }.is_ok()
}
