//! The code that a command and its descendants map, and who holds their memory. It is taken in watched runs only.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use faultline_host::smaps;
use faultline_process::tasks::{family, read_of_thread, task_folder};
use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Status};
use serde::{Deserialize, Serialize};

/// glibc gives a thread's arena heaps of at most this size, aligned to it.
const ARENA_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Census {
    /// The programs that any process ran.
    pub(super) programs: BTreeSet<PathBuf>,
    /// Those, and the libraries that any mapped.
    pub(super) code: BTreeSet<PathBuf>,
    /// The code of the process that held the most memory, with that memory and its command line.
    pub(super) main_code: BTreeSet<PathBuf>,
    main_bytes: u64,
    main_pid: u32,
    pub(super) main_words: String,
    /// The most threads in any one process.
    pub(super) threads: usize,
    pub(super) heaps: Heaps,
    next_smaps: Option<Instant>,
}

/// The most that was resident in each kind of anonymous memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Heaps {
    pub(crate) all_bytes: u64,
    /// Below the break, and in what looks like glibc's arenas.
    pub(crate) classic_bytes: u64,
    /// In other mappings made with `MAP_NORESERVE`, as jemalloc and mimalloc make theirs.
    pub(crate) unreserved_bytes: u64,
    /// How many of those arenas held a megabyte or more.
    pub(crate) arenas: usize,
}

impl Census {
    /// Looks at the families of `roots`. Their smaps, which is dear, is read in at most a tenth of the time.
    pub(super) fn take(&mut self, roots: &[u32]) {
        let began = Instant::now();
        let reads_smaps = self.next_smaps.is_none_or(|next| began >= next);
        let mut heaps = Heaps::default();
        for (pid, tids) in roots.iter().flat_map(|&root| family(root)) {
            self.threads = self.threads.max(tids.len());
            // A main thread that has exited shows no memory.
            let Some(&tid) = tids.last() else { continue };
            let Some(areas) = read_of_thread::<MemoryMaps>(pid, tid, "maps") else { continue };
            self.note_code(pid, tid, &areas);
            if reads_smaps {
                heaps.add(&smaps::read(task_folder(pid, tid).join("smaps")).unwrap_or_default());
            }
        }
        if reads_smaps {
            self.heaps.raise_to(heaps);
            self.next_smaps = Some(began + began.elapsed() * 10);
        }
    }

    fn note_code(&mut self, pid: u32, tid: u32, areas: &MemoryMaps) {
        let folder = task_folder(pid, tid);
        let code = areas.iter().filter(|area| area.perms.contains(MMPermissions::EXECUTE));
        let code: BTreeSet<PathBuf> = code
            .filter_map(|area| if let MMapPath::Path(path) = &area.pathname { Some(path.clone()) } else { None })
            .collect();
        self.programs.extend(fs::read_link(folder.join("exe")));
        self.code.extend(code.iter().cloned());
        let bytes = read_of_thread::<Status>(pid, tid, "status").and_then(|status| status.vmrss).unwrap_or(0) << 10;
        if bytes >= self.main_bytes || (pid == self.main_pid && code.is_superset(&self.main_code)) {
            let words = fs::read(folder.join("cmdline")).unwrap_or_default();
            self.main_words = String::from_utf8_lossy(&words).replace('\0', " ");
            (self.main_code, self.main_bytes, self.main_pid) = (code, bytes.max(self.main_bytes), pid);
        }
    }
}

impl Heaps {
    fn add(&mut self, areas: &[smaps::Area]) {
        for area in areas.iter().filter(|area| area.file.1 == 0) {
            let (bytes, is_unreserved) = (area.resident, area.has("nr"));
            let is_arena = is_unreserved && area.range.start.is_multiple_of(ARENA_BYTES) && area.size() <= ARENA_BYTES;
            self.all_bytes += bytes;
            self.arenas += usize::from(is_arena && bytes >= 1 << 20);
            if area.name == "[heap]" || is_arena {
                self.classic_bytes += bytes;
            } else if is_unreserved {
                self.unreserved_bytes += bytes;
            }
        }
    }

    fn raise_to(&mut self, other: Self) {
        self.arenas = self.arenas.max(other.arenas);
        self.all_bytes = self.all_bytes.max(other.all_bytes);
        self.classic_bytes = self.classic_bytes.max(other.classic_bytes);
        self.unreserved_bytes = self.unreserved_bytes.max(other.unreserved_bytes);
    }
}
