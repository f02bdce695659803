//! Turns the process's limits on file size and memory, which would end it without a word, into errors that it names.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;

/// Makes a write past `RLIMIT_FSIZE` fail like one to a full disk. Unlike ignoring the signal, a handler is not
/// inherited by the commands that faultline runs.
pub(crate) fn survive_file_size() {
    // Without the handler the limit still holds, only less politely.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// The system's allocator, but a refusal ends the program with a message and status 1, where Rust would abort.
///
/// No file is harmed: each is either still unnamed or readable as far as it goes. Guest memory does not come from
/// here, and its refusal fails only the job.
pub(crate) struct Heap;

#[inline]
fn granted(pointer: *mut u8) -> *mut u8 {
    if pointer.is_null() {
        let message = b"faultline: out of memory: the system refused more. See `ulimit -v` and `ulimit -d`\n";
        let _ = rustix::io::write(std::io::stderr(), message);
        // SAFETY: it has no conditions. Unlike `exit`, it runs nothing that could allocate.
        unsafe { libc::_exit(1) }
    }
    pointer
}

// SAFETY: each call goes to `System` as it came, and so does each result that returns.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
