//! What a running program is made of, which tells its allocator and its runtime.

use std::collections::BTreeSet;
use std::fs::File;

use object::{Object, ReadCache};
use procfs::process::{MMapPath, MemoryMaps};

use super::{Member, Reader, family};

/// The code in the process of a family that holds the most memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    /// What that process held when it was looked at.
    pub resident_bytes: u64,
    /// The names, without folders, of the files that it maps: its program and libraries among them.
    pub files: BTreeSet<String>,
    /// Whether Go's linker made its program.
    pub is_go: bool,
}

impl Loaded {
    pub(super) fn now(pid: u32, reader: &Reader) -> Option<Self> {
        let largest = family(pid, reader).into_iter().max_by_key(Member::resident_bytes)?;
        let areas = reader.read::<MemoryMaps>(largest.pid, largest.tid, "maps").filter(|areas| areas.len() > 0)?;
        let files = areas.iter().filter_map(|area| match &area.pathname {
            MMapPath::Path(path) => Some(path.file_name()?.to_string_lossy().into_owned()),
            _ => None,
        });
        let program = File::open(format!("/proc/{}/exe", largest.tid)).map(ReadCache::new);
        let is_go = program.is_ok_and(|program| {
            object::File::parse(&program).is_ok_and(|elf| elf.section_by_name(".go.buildinfo").is_some())
        });
        Some(Self { resident_bytes: largest.resident_bytes(), files: files.collect(), is_go })
    }

    /// Whether it maps a file whose name begins so.
    pub fn has(&self, prefix: &str) -> bool {
        self.files.iter().any(|file| file.starts_with(prefix))
    }
}
