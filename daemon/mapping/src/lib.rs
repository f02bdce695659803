//! The one owner of mmap, munmap and madvise.
