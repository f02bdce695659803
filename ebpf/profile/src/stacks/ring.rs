//! The buffer that the kernel writes a perf event's records into.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

/// One control page, then a power of two of data bytes.
pub(super) struct Ring {
    map: MmapRaw,
    data_bytes: usize,
}

impl Ring {
    pub(super) fn map(event: &OwnedFd, data_bytes: usize) -> io::Result<Self> {
        assert!(data_bytes.is_power_of_two());
        let map = MmapOptions::new().len(rustix::param::page_size() + data_bytes).map_raw(event)?;
        Ok(Self { map, data_bytes })
    }

    pub(super) fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// Moves every record written so far, whole, to the end of `out`.
    pub(super) fn drain_into(&mut self, out: &mut Vec<u8>) {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let from = tail.load(Ordering::Relaxed);
        let length = (head.wrapping_sub(from) as usize).min(self.data_bytes);
        let start = from as usize % self.data_bytes;
        let before_wrap = length.min(self.data_bytes - start);
        let data = self.map.len() - self.data_bytes;
        for (offset, length) in [(start, before_wrap), (0, length - before_wrap)] {
            // SAFETY: offset + length is at most `data_bytes`, so the range lies in the mapping. The kernel wrote it
            // before it published `head`, and leaves it alone until the tail moves past it below.
            out.extend_from_slice(unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(data + offset), length) });
        }
        tail.store(head, Ordering::Release);
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass the offset of an aligned 64-bit field of the control page, which is mapped writable
        // while `self` lives, and which the kernel too reads and writes whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
