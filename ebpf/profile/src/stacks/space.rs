//! What code each sampled process has mapped, and unwinding a sample through it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use faultline_account::Change;
use framehop::{CacheNative, MayAllocateDuringUnwind, Unwinder, UnwinderNative};

use super::arch::Registers;
use super::binary::{Binary, Image, Place, Section};

/// Frames beyond this are left off.
const MOST_FRAMES: usize = 128;

pub(super) type UnwindCache = CacheNative<MayAllocateDuringUnwind>;

/// A mapping, as the kernel describes it.
pub(super) struct Mapping<'a> {
    pub(super) range: Range<u64>,
    pub(super) offset: u64,
    pub(super) path: &'a Path,
    pub(super) is_code: bool,
}

impl Mapping<'_> {
    pub(super) fn change(&self) -> Change {
        let name = self.path.to_string_lossy();
        Change::Mapped(self.range.clone(), if matches!(&*name, "" | "//anon") { "[anon]".into() } else { name.into() })
    }
}

#[derive(Clone)]
struct Mapped {
    end: u64,
    bias: Option<u64>,
    binary: Arc<Binary>,
}

/// The code of one process.
#[derive(Clone, Default)]
pub(super) struct Space {
    by_start: BTreeMap<u64, Mapped>,
    unwinder: UnwinderNative<Section, MayAllocateDuringUnwind>,
}

/// Our own code. It is read once, so that a daemon's jobs share its parsed debug info.
pub(super) fn own() -> &'static Space {
    static OWN: OnceLock<Space> = OnceLock::new();
    OWN.get_or_init(|| {
        let mut spaces = Spaces::default();
        // Without /proc no frame has a name, and the tally says so.
        let _ = spaces.read_mappings("self", 0);
        spaces.processes.remove(&0).map(|process| process.space).unwrap_or_default()
    })
}

impl Space {
    pub(super) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.by_start.values().map(|mapped| &*mapped.binary)
    }

    fn insert(&mut self, range: Range<u64>, offset: u64, binary: Arc<Binary>) {
        let covered = self.by_start.range(..range.end).rev().take_while(|(_, old)| old.end > range.start);
        for start in covered.map(|(&start, _)| start).collect::<Vec<_>>() {
            self.unwinder.remove_module(start);
            // What the new mapping leaves of the old one on either side is still code.
            if let Some(old) = self.by_start.remove(&start) {
                self.add(start..range.start, old.bias, old.binary.clone());
                self.add(range.end..old.end, old.bias, old.binary);
            }
        }
        self.add(range.clone(), binary.bias(&range, offset), binary);
    }

    fn add(&mut self, range: Range<u64>, bias: Option<u64>, binary: Arc<Binary>) {
        if range.is_empty() {
            return;
        }
        if let Some(bias) = bias {
            self.unwinder.add_module(binary.unwind_module(range.clone(), bias));
        }
        self.by_start.insert(range.start, Mapped { end: range.end, bias, binary });
    }

    fn place(&self, address: u64) -> Option<Place> {
        let (_, mapped) = self.by_start.range(..=address).next_back().filter(|(_, mapped)| address < mapped.end)?;
        Some(Place { binary: mapped.binary.clone(), address: mapped.bias.map_or(0, |bias| address.wrapping_sub(bias)) })
    }

    /// The calls that led to `registers`, innermost first, and whether they reach the thread's start.
    ///
    /// Unwind tables work on the copied top of the `stack`. Where that runs out, `chain`, which the kernel read by
    /// frame pointers, goes on if it agrees so far.
    pub(super) fn unwind(
        &self,
        registers: &Registers,
        stack: &[u8],
        chain: &[u64],
        cache: &mut UnwindCache,
    ) -> (Vec<Place>, bool) {
        let mut read = |address: u64| {
            let word = stack.get(address.checked_sub(registers.sp).ok_or(())? as usize..).and_then(<[u8]>::first_chunk);
            word.map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let mut frames = self.unwinder.iter_frames(registers.ip, registers.for_unwinding(), cache, &mut read);
        let mut places = Vec::new();
        let mut last = registers.ip;
        while places.len() < MOST_FRAMES {
            match frames.next() {
                Ok(Some(frame)) => {
                    let Some(place) = self.place(frame.address_for_lookup()) else { break };
                    places.push(place);
                    last = frame.address();
                }
                Ok(None) if places.len() > 1 => return (places, true),
                Err(framehop::Error::ReturnAddressIsNull) => return (places, true),
                Ok(None) | Err(_) => break,
            }
        }
        let unwound = places.len();
        let rest = chain.iter().skip(unwound.saturating_sub(2)).skip_while(|&&address| address != last).skip(1);
        places.extend(rest.map_while(|address| self.place(address.wrapping_sub(1))).take(MOST_FRAMES - unwound));
        let reached = places.len() > unwound || places.len() == MOST_FRAMES;
        (places, reached)
    }
}

#[derive(Default)]
struct Process {
    space: Space,
    threads: HashSet<u32>,
}

/// The code of other processes, kept up to date from the kernel's records.
#[derive(Default)]
pub(super) struct Spaces {
    processes: HashMap<u32, Process>,
    /// By path and inode, so that the processes of one program share its symbols.
    binaries: HashMap<(PathBuf, Option<u64>), Arc<Binary>>,
}

impl Spaces {
    pub(super) fn get(&self, pid: u32) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &process.space)
    }

    /// Takes in a process that is already running, and gives all its mappings.
    pub(super) fn adopt(&mut self, pid: u32, threads: &[u32]) -> io::Result<Vec<Change>> {
        self.processes.entry(pid).or_default().threads.extend(threads);
        self.read_mappings(&pid.to_string(), pid)
    }

    fn read_mappings(&mut self, folder: &str, pid: u32) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        let listing = fs::read(format!("/proc/{folder}/maps"))?;
        for mapping in listing.split(|&byte| byte == b'\n').filter_map(parse_mapping) {
            self.map_from(folder, pid, &mapping);
            changes.push(mapping.change());
        }
        Ok(changes)
    }

    pub(super) fn map(&mut self, pid: u32, mapping: &Mapping<'_>) {
        self.map_from(&pid.to_string(), pid, mapping);
    }

    fn map_from(&mut self, folder: &str, pid: u32, mapping: &Mapping<'_>) {
        if !mapping.is_code {
            return;
        }
        let source = readable_path(&Path::new("/proc").join(folder), mapping);
        let inode = source.as_ref().and_then(|path| path.metadata().ok()).map(|found| found.ino());
        let open = || Arc::new(Binary::new(mapping.path, source.and_then(|path| Image::open(&path))));
        let binary = self.binaries.entry((mapping.path.to_owned(), inode)).or_insert_with(open).clone();
        self.processes.entry(pid).or_default().space.insert(mapping.range.clone(), mapping.offset, binary);
    }

    pub(super) fn exec(&mut self, pid: u32) {
        self.processes.insert(pid, Process { space: Space::default(), threads: HashSet::from([pid]) });
    }

    pub(super) fn fork(&mut self, parent: u32, pid: u32, tid: u32) {
        if parent != pid {
            let space = self.get(parent).cloned().unwrap_or_default();
            self.processes.insert(pid, Process { space, threads: HashSet::new() });
        }
        self.processes.entry(pid).or_default().threads.insert(tid);
    }

    pub(super) fn exit(&mut self, pid: u32, tid: u32) {
        if self
            .processes
            .get_mut(&pid)
            .is_some_and(|process| process.threads.remove(&tid) && process.threads.is_empty())
        {
            self.processes.remove(&pid);
        }
    }
}

/// A way to the mapped file that also works if it has been replaced or lies in a container.
fn readable_path(process: &Path, mapping: &Mapping<'_>) -> Option<PathBuf> {
    let relative = mapping.path.strip_prefix("/").ok()?;
    let links =
        [process.join("exe"), process.join(format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end))];
    let links = links.into_iter().filter(|link| link.read_link().is_ok_and(|target| target == mapping.path));
    links.chain([process.join("root").join(relative), mapping.path.to_owned()]).find(|path| path.is_file())
}

/// A line of `/proc/PID/maps`: `start-end r-xp offset device inode path`.
fn parse_mapping(line: &[u8]) -> Option<Mapping<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let is_code = text()?.contains('x');
    let offset = hex(text()?)?;
    let path = OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).as_ref();
    Some(Mapping { range: hex(start)?..hex(end)?, offset, path, is_code })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = Space::default();
        for line in ["1000-5000 r-xp 00000000 08:01 7      /a b/old", "2000-3000 rwxp 00000000 00:00 0 "] {
            let mapping = parse_mapping(line.as_bytes()).unwrap();
            space.insert(mapping.range, mapping.offset, Arc::new(Binary::new(mapping.path, None)));
        }
        let name = |address| space.place(address).map(|place| place.binary.name());
        assert_eq!([0x1fff, 0x2000, 0x3000].map(|at| name(at).unwrap()), ["old", "[generated code]", "old"]);
        assert_eq!((name(0xfff), name(0x5000)), (None, None));
        assert!(!parse_mapping(b"1000-5000 rw-p 00000000 08:01 7 /data").unwrap().is_code);
    }
}
