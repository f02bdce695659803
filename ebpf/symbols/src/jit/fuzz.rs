//! The way in for the fuzz targets.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use super::{Jit, PerfMap};
use crate::proc::Folder;

/// The names in a perf map and a jitdump file that may still grow.
pub struct JitNames(Jit);

impl JitNames {
    /// Follows `dump`, and `perf-1.map` in `folder`. `None` if the folder cannot be opened.
    pub fn follow(folder: &Path, dump: File) -> Option<Self> {
        let map = PerfMap::new(Folder::open(folder)?, 1, SystemTime::UNIX_EPOCH);
        let jit = Jit::new(Some(map), std::iter::empty());
        jit.follow_dump(dump);
        Some(Self(jit))
    }

    /// Reads the rest, and gives the function at each of `addresses`.
    pub fn at_end(self, addresses: impl Iterator<Item = u64>) -> Vec<Option<String>> {
        self.0.end();
        addresses.map(|address| Some(self.0.symbol(self.0.number(address, u64::MAX))?.function)).collect()
    }
}
