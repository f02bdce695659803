//! The names of generated code as a runtime announces them, for a caller that keeps them itself.

use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use faultline_account::Frame;
use rangemap::RangeMap;

use super::{Dump, Load, Name, PerfMap, symbol};
use crate::binary::GENERATED;
use crate::image::open_regular;
use crate::proc::Folder;

/// The perf map and the jitdump file of a process that shares our view of the file system.
pub struct Announcements {
    map: Option<PerfMap>,
    dump: Option<Dump>,
    /// For code that moves.
    dumped: RangeMap<u64, String>,
}

impl Announcements {
    /// Those of process `pid`. A map from before `started` is another's.
    pub fn of(pid: u32, started: SystemTime) -> Self {
        let map = Folder::open(Path::new("/tmp")).map(|folder| PerfMap::new(folder, pid, started));
        Self { map, dump: None, dumped: RangeMap::new() }
    }

    /// Follows a file that the process has mapped as code, if that is a jitdump file.
    pub fn mapped(&mut self, path: &Path) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("jit-") && name.ends_with(".dump") {
            self.dump = open_regular(path).map(|(file, _)| Dump::new(file));
        }
    }

    /// The code that has been announced since the last call.
    pub fn read_on(&mut self) -> Vec<(Range<u64>, String)> {
        let mapped = self.map.iter_mut().flat_map(PerfMap::read_on).map(|load| (load, false));
        let dumped = self.dump.iter_mut().flat_map(Dump::read_on).map(|load| (load, true));
        let named = |(Load { range, name, .. }, may_move)| {
            let name = match name {
                Name::Given(name) => name,
                Name::MovedFrom(address) => self.dumped.get(&address)?.clone(),
            };
            if may_move && !range.is_empty() {
                self.dumped.insert(range.clone(), name.clone());
            }
            Some((range, name))
        };
        mapped.chain(dumped).filter_map(named).collect()
    }
}

/// The frame of generated code that was announced as `name`.
pub fn generated_frame(name: &str) -> Frame {
    let found = symbol(name);
    Frame { function: found.function, file: found.file, binary: GENERATED.to_owned(), ..Frame::default() }
}
