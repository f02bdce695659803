//! A paged emulator of a 2^64-byte memory.
