//! What code each sampled process has mapped, and unwinding a sample through it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use faultline_account::Change;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, Unwinder};
use rangemap::RangeMap;

use crate::arch::Registers;
use crate::binaries::Binaries;
use crate::binary::{Binary, Place};
use crate::image::open_regular;
use crate::jit::{Jit, PerfMap};
use crate::proc::{Folder, MapEntry, Task, time_of_day};

/// Frames beyond this are left off.
const MOST_FRAMES: usize = 128;

/// What unwinding remembers from one stack to the next.
pub type UnwindCache = CacheNative<MayAllocateDuringUnwind>;

#[derive(Clone)]
struct Mapped {
    /// Where the file's first byte would be.
    base: u64,
    binary: Arc<Binary>,
}

impl PartialEq for Mapped {
    fn eq(&self, other: &Self) -> bool {
        (self.base, self.binary.id) == (other.base, other.binary.id)
    }
}

impl Eq for Mapped {}

/// The code of one process.
#[derive(Clone, Default)]
pub struct Space(RangeMap<u64, Mapped>);

/// Our own code. It is read once, so that a daemon's jobs share its parsed debug info.
pub fn own_space() -> &'static Space {
    static OWN: OnceLock<Space> = OnceLock::new();
    OWN.get_or_init(|| {
        let (mut spaces, task) = (Spaces::default(), Task::own());
        // Without /proc no frame has a name, and the tally says so.
        task.mappings().iter().flatten().for_each(|mapping| spaces.map_by(0, &task, mapping));
        spaces.processes.remove(&0).map(|process| process.space).unwrap_or_default()
    })
}

impl Space {
    pub(crate) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.0.iter().map(|(_, mapped)| &*mapped.binary)
    }

    fn place(&self, address: u64, time_ns: u64) -> Option<Place> {
        let Mapped { base, binary } = self.0.get(&address)?;
        let address = match binary.jit() {
            Some(jit) => jit.number(address, time_ns).into(),
            None => binary.address_at(address.wrapping_sub(*base)).unwrap_or(0),
        };
        Some(Place { binary: binary.clone(), address })
    }

    /// The calls that led to `registers` at `time_ns`, innermost first, and whether they reach the thread's start.
    ///
    /// Unwind tables work on the copied top of the `stack`. Where that runs out, `chain`, which the kernel read by
    /// frame pointers, goes on if it agrees so far.
    pub fn unwind(
        &self,
        registers: &Registers,
        stack: &[u8],
        chain: &[u64],
        time_ns: u64,
        cache: &mut UnwindCache,
    ) -> (Vec<Place>, bool) {
        let mut read = |address: u64| {
            let word = stack.get(address.checked_sub(registers.sp).ok_or(())? as usize..).and_then(<[u8]>::first_chunk);
            word.map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let mut state = registers.for_unwinding();
        let mut places = Vec::new();
        let (mut next, mut last) = (registers.ip, registers.ip);
        while places.len() < MOST_FRAMES {
            // A return address may lie just past the function that called.
            let Some(place) = self.place(next - u64::from(!places.is_empty()), time_ns) else { break };
            let frame = FrameAddress::from_return_address(place.address.wrapping_add(1)).filter(|_| !places.is_empty());
            let frame = frame.unwrap_or(FrameAddress::InstructionPointer(place.address));
            let caller = place.binary.unwinder().unwind_frame(frame, &mut state, cache, &mut read);
            places.push(place);
            last = next;
            match caller {
                Ok(Some(0)) => return (places, true),
                Ok(Some(caller)) => next = caller,
                Ok(None) if places.len() > 1 => return (places, true),
                Ok(None) | Err(_) => break,
            }
        }
        let unwound = places.len();
        let rest = chain.iter().skip(unwound.saturating_sub(2)).skip_while(|&&address| address != last).skip(1);
        let rest = rest.map_while(|address| self.place(address.wrapping_sub(1), time_ns));
        places.extend(rest.take(MOST_FRAMES - unwound));
        let reached = places.len() > unwound || places.len() == MOST_FRAMES;
        (places, reached)
    }
}

#[derive(Default)]
struct Process {
    space: Space,
    threads: HashSet<u32>,
    started: Option<SystemTime>,
    /// The code that it has generated itself. What it inherited is its parent's.
    generated: Option<Arc<Binary>>,
}

impl Process {
    fn jit(&self) -> Option<&Jit> {
        self.generated.as_ref()?.jit()
    }

    fn generated(&mut self, pid: u32, task: &Task) -> Arc<Binary> {
        let begin = || {
            let folder = task.folder("/tmp").or_else(|| Folder::open(Path::new("/tmp")));
            let map = folder.zip(self.started.or_else(|| task.started()));
            let map = map.map(|(folder, started)| PerfMap::new(folder, task.inner_pid().unwrap_or(pid), started));
            Arc::new(Binary::generated(Jit::new(map, self.space.binaries().map(|binary| binary.name.as_str()))))
        };
        self.generated.get_or_insert_with(begin).clone()
    }
}

/// The code of other processes, kept up to date from the kernel's records.
#[derive(Default)]
pub struct Spaces {
    processes: HashMap<u32, Process>,
    /// The processes of one program share its symbols.
    binaries: Binaries,
}

impl Spaces {
    /// The code of process `pid`.
    pub fn get(&self, pid: u32) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &process.space)
    }

    /// Takes in a process that is already running, and gives all its mappings.
    pub fn adopt(&mut self, pid: u32, threads: &[u32]) -> io::Result<Vec<Change>> {
        self.processes.entry(pid).or_default().threads.extend(threads);
        let task = self.living_task(pid, pid);
        let mut mappings = task.mappings()?;
        // The files say which runtime generated the rest.
        mappings.sort_by_key(MapEntry::is_anonymous);
        mappings.iter().for_each(|mapping| self.map_by(pid, &task, mapping));
        Ok(mappings.iter().map(MapEntry::change).collect())
    }

    /// Thread `tid` has made a mapping.
    pub fn map(&mut self, pid: u32, tid: u32, mapping: &MapEntry) {
        if mapping.is_code {
            self.map_by(pid, &self.living_task(pid, tid), mapping);
        }
    }

    fn living_task(&self, pid: u32, tid: u32) -> Task {
        let others = self.processes.get(&pid).into_iter().flat_map(|process| &process.threads);
        [tid].iter().chain(others).map(|&tid| Task::new(tid)).find(Task::is_alive).unwrap_or_else(|| Task::new(tid))
    }

    fn map_by(&mut self, pid: u32, task: &Task, mapping: &MapEntry) {
        if !mapping.is_code || mapping.range.is_empty() {
            return;
        }
        let process = self.processes.entry(pid).or_default();
        let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("jit-") && name.trim_end_matches(" (deleted)").ends_with(".dump") {
            let in_root = task.folder("/").map(|root| open_regular(&root.join(&mapping.path)));
            let dump = open_regular(&task.mapped_file(&mapping.range))
                .or(in_root.unwrap_or_else(|| open_regular(&mapping.path)));
            if let (Some((file, _)), Some(jit)) = (dump, process.generated(pid, task).jit()) {
                jit.follow_dump(file);
            }
            return;
        }
        let may_be_elf = mapping.path.is_absolute() && (!mapping.is_anonymous() || name.starts_with("memfd:"));
        let binary = match may_be_elf.then(|| self.binaries.of(task, mapping)).flatten() {
            Some(binary) => binary,
            None if mapping.is_anonymous() => process.generated(pid, task),
            None => Arc::new(Binary::unreadable(&mapping.path)),
        };
        let base = if binary.jit().is_some() { 0 } else { mapping.range.start.wrapping_sub(mapping.offset) };
        process.space.0.insert(mapping.range.clone(), Mapped { base, binary });
    }

    /// Forgets binaries that nothing uses. False if too many are still held.
    pub fn trim(&mut self) -> bool {
        self.binaries.trim()
    }

    /// What names the code that each process generates.
    pub fn jits(&self) -> impl Iterator<Item = &Jit> {
        self.processes.values().filter_map(Process::jit)
    }

    /// The process has called exec.
    pub fn exec(&mut self, pid: u32, time_ns: u64) {
        self.begin(pid, Space::default(), time_ns);
        self.processes.entry(pid).or_default().threads.insert(pid);
    }

    /// `parent` has started a thread, or a process if `pid` is another.
    pub fn fork(&mut self, parent: u32, pid: u32, tid: u32, time_ns: u64) {
        if parent != pid {
            self.begin(pid, self.get(parent).cloned().unwrap_or_default(), time_ns);
        }
        self.processes.entry(pid).or_default().threads.insert(tid);
    }

    fn begin(&mut self, pid: u32, space: Space, time_ns: u64) {
        self.end(pid);
        self.processes.insert(pid, Process { space, started: Some(time_of_day(time_ns)), ..Process::default() });
    }

    /// A thread has ended.
    pub fn exit(&mut self, pid: u32, tid: u32) {
        if self
            .processes
            .get_mut(&pid)
            .is_some_and(|process| process.threads.remove(&tid) && process.threads.is_empty())
        {
            self.end(pid);
        }
    }

    pub(crate) fn end(&mut self, pid: u32) {
        self.processes.remove(&pid).iter().filter_map(Process::jit).for_each(Jit::end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proc::Identity;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut spaces = Spaces::default();
        for (range, path) in [(0x1000..0x5000, "/a b/old"), (0x2000..0x3000, "//anon")] {
            let identity = Identity::Inode(7);
            spaces.map(0, 0, &MapEntry { range, offset: 0, path: path.into(), identity, is_code: true, time_ns: 0 });
        }
        let name = |address| spaces.get(0)?.place(address, 0).map(|place| place.binary.name.clone());
        assert_eq!([0x1fff, 0x2000, 0x3000].map(|at| name(at).unwrap()), ["old", "[generated code]", "old"]);
        assert_eq!((name(0xfff), name(0x5000)), (None, None));
    }
}
