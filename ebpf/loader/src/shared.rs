//! A BPF array, mapped into this process.
//!
//! The probes write while we read, so the memory is only ever seen as atomic words.

use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use aya::maps::MapData;
use bytemuck::Pod;
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::ProbeError;

const WORD: usize = size_of::<u64>();

/// The elements of an array. They stay mapped for the life of the process, as the probes stay loaded.
pub(crate) struct SharedArray<T> {
    words: &'static [AtomicU64],
    element: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    pub(crate) fn map(map: &MapData) -> Result<Self, ProbeError> {
        const { assert!(size_of::<T>().is_multiple_of(WORD) && align_of::<T>() == WORD) };
        let info = map.info().map_err(ProbeError::trying("query a probe's array"))?;
        assert_eq!(info.value_size() as usize, size_of::<T>(), "both sides are built from one header");
        let bytes = info.max_entries() as usize * size_of::<T>();
        let both_ways = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), bytes, both_ways, MapFlags::SHARED, map.fd().as_fd(), 0) }
            .map_err(std::io::Error::from)
            .map_err(ProbeError::trying("map a probe's array"))?;
        // SAFETY: the mapping is page-aligned, `bytes` long and never unmapped. Any bits are a valid `AtomicU64`, and
        // that type allows the probes' concurrent writes.
        let words = unsafe { std::slice::from_raw_parts(start.cast(), bytes / WORD) };
        Ok(Self { words, element: PhantomData })
    }

    pub(crate) fn at(&self, index: u32) -> Shared<T> {
        let length = size_of::<T>() / WORD;
        Shared { words: &self.words[index as usize * length..][..length], element: PhantomData }
    }
}

/// One element of a [`SharedArray`].
#[derive(Clone, Copy)]
pub(crate) struct Shared<T> {
    words: &'static [AtomicU64],
    element: PhantomData<T>,
}

impl<T: Pod> Shared<T> {
    /// The word at a byte offset, as `offset_of!` gives it.
    pub(crate) fn get(&self, offset: usize) -> u64 {
        self.words[offset / WORD].load(Ordering::Acquire)
    }

    pub(crate) fn set(&self, offset: usize, value: u64) {
        self.words[offset / WORD].store(value, Ordering::Release);
    }

    pub(crate) fn clear(&self) {
        self.words.iter().for_each(|word| word.store(0, Ordering::Release));
    }

    /// A copy, word by word.
    pub(crate) fn copy(&self) -> T {
        let mut copy = T::zeroed();
        let target: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut copy));
        std::iter::zip(target, self.words).for_each(|(to, from)| *to = from.load(Ordering::Acquire));
        copy
    }

    /// A copy that a second one confirmed. Under a storm of short events that may never happen; then the last is
    /// given, which is off by about one of them.
    pub(crate) fn steady_copy(&self) -> T {
        let mut copy = self.copy();
        for _ in 0..8 {
            let earlier = std::mem::replace(&mut copy, self.copy());
            if bytemuck::bytes_of(&earlier) == bytemuck::bytes_of(&copy) {
                break;
            }
        }
        copy
    }
}
