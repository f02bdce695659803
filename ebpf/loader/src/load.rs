//! Loading the embedded object, once in a process.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, OnceLock};

use aya::maps::{HashMap, HashOfMaps, Map, MapData, MapError, Queue};
use aya::programs::{Program, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Btf, Ebpf, include_bytes_aligned};

use crate::ProbeError;
use crate::hooks::{FREQUENT, HookGroup, RARE};
use crate::mappings::Plain;
use crate::records::{
    FL_MAX_SESSIONS, fl_control, fl_cpu, fl_file, fl_mapping_key, fl_path, fl_ranges, fl_session, fl_sites, fl_tally,
    fl_thread,
};
use crate::shared::{Shared, SharedArray};
use faultline_host::lock;

static OBJECT: &[u8] = include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));
const MOST_LOADERS: usize = 6;
static LOADED: OnceLock<Probes> = OnceLock::new();

/// The loaded programs and their maps.
pub struct Probes {
    pub(crate) control: Shared<fl_control>,
    pub(crate) sessions: SharedArray<fl_session>,
    pub(crate) threads: SharedArray<fl_thread>,
    pub(crate) cpus: SharedArray<fl_cpu>,
    pub(crate) ranges: SharedArray<fl_ranges>,
    pub(crate) free_slots: Mutex<Queue<MapData, u32>>,
    pub(crate) rings: Mutex<HashOfMaps<MapData, u32, MapData>>,
    pub(crate) sites: SharedArray<fl_sites>,
    pub(crate) site_rings: Mutex<HashOfMaps<MapData, u32, MapData>>,
    pub(crate) mappings: Mutex<HashMap<MapData, Plain<fl_mapping_key>, Plain<fl_tally>>>,
    pub(crate) files: Mutex<HashMap<MapData, Plain<fl_mapping_key>, Plain<fl_file>>>,
    pub(crate) paths: Mutex<HashMap<MapData, u64, Plain<fl_path>>>,
    pub(crate) python_rings: Mutex<HashOfMaps<MapData, u32, MapData>>,
    pub(crate) python_program: OwnedFd,
    pub(crate) programs: Mutex<Ebpf>,
    /// The programs for fault entry and completion.
    pub(crate) fault_programs: [OwnedFd; 2],
    /// The program for the clock on each CPU.
    pub(crate) clock_program: OwnedFd,
    pub(crate) rare_hooks: HookGroup,
    pub(crate) frequent_hooks: HookGroup,
    /// Whether they know how this kernel counts resident pages.
    sees_repeats: bool,
    /// Oldest first, so that a probe that is still running for a closed session does not write into a new one.
    pub(crate) free_sessions: Mutex<std::collections::VecDeque<u32>>,
}

impl Probes {
    /// The process's probes, which the first successful call loads. They do nothing until a session opens.
    pub fn get() -> Result<&'static Self, ProbeError> {
        static LOADING: Mutex<()> = Mutex::new(());
        let _only_loader = lock(&LOADING);
        match LOADED.get() {
            Some(probes) => Ok(probes),
            None => Self::load().map_err(crate::refusal::find_cause).map(|probes| LOADED.get_or_init(|| probes)),
        }
    }

    /// The process's probes if they have been loaded. This never waits.
    pub fn if_loaded() -> Option<&'static Self> {
        LOADED.get()
    }

    /// The kernel's ids of the programs, as `bpftool prog` lists them.
    pub fn program_ids(&self) -> Vec<u32> {
        lock(&self.programs).programs().filter_map(|(_, program)| Some(program.info().ok()?.id())).collect()
    }

    /// Whether they can tell a repeat from a first touch on this kernel.
    pub fn sees_repeats(&self) -> bool {
        self.sees_repeats
    }

    /// Whether the tracepoints on faults and calls are attached.
    pub fn are_attached(&self) -> bool {
        self.frequent_hooks.is_attached()
    }

    /// How many CPUs the machine can have.
    pub(crate) fn cpu_count(&self) -> u32 {
        self.control.get(offset_of!(fl_control, cpus)) as u32
    }

    fn load() -> Result<Self, ProbeError> {
        // Finding out that privilege is missing should not wait for the BTF to be parsed.
        Queue::<MapData, u32>::create(1, 0).map_err(ProbeError::trying("create eBPF maps"))?;
        // aya reads the kernel's BTF itself, and goes on without if it cannot. The verifier then rejects the programs.
        let load = || {
            let mut ebpf = Ebpf::load(OBJECT).map_err(ProbeError::trying("load the probes"))?;
            load_programs(&mut ebpf).map(|()| ebpf)
        };
        let no_btf = || Btf::from_sys_fs().err().map(|error| ProbeError::NoBtf(error.to_string()));
        let mut ebpf = load().map_err(|error| no_btf().unwrap_or(error))?;
        let descriptor = |name: &str| {
            let loaded = ebpf.program(name).and_then(|program| program.fd().ok()).expect("it was just loaded");
            loaded.as_fd().try_clone_to_owned().map_err(ProbeError::trying("keep a program's descriptor"))
        };
        let fault_programs = [descriptor("fl_fault_begin")?, descriptor("fl_fault_end")?];
        let clock_program = descriptor("fl_sample")?;
        let python_program = descriptor("fl_python_sample")?;
        let mut probes = Self {
            control: shared_array(&ebpf, "fl_control")?.at(0),
            sessions: shared_array(&ebpf, "fl_sessions")?,
            threads: shared_array(&ebpf, "fl_threads")?,
            cpus: shared_array(&ebpf, "fl_cpus")?,
            ranges: shared_array(&ebpf, "fl_ranges")?,
            free_slots: take_map(&mut ebpf, "fl_free_slots")?,
            rings: take_map(&mut ebpf, "fl_rings")?,
            sites: shared_array(&ebpf, "fl_sites")?,
            site_rings: take_map(&mut ebpf, "fl_site_rings")?,
            mappings: take_map(&mut ebpf, "fl_mappings")?,
            files: take_map(&mut ebpf, "fl_files")?,
            paths: take_map(&mut ebpf, "fl_paths")?,
            python_rings: take_map(&mut ebpf, "fl_python_rings")?,
            python_program,
            programs: Mutex::new(ebpf),
            fault_programs,
            clock_program,
            rare_hooks: HookGroup::of(RARE),
            frequent_hooks: HookGroup::of(FREQUENT),
            sees_repeats: false,
            free_sessions: Mutex::new((0..FL_MAX_SESSIONS).collect()),
        };
        probes.control.set(offset_of!(fl_control, page_bits), faultline_host::page_size().ilog2().into());
        probes.control.set(offset_of!(fl_control, tick_ns), tick_ns());
        probes.sees_repeats = probes.run("fl_find_cpus", [0; 3])? != 0;
        if probes.run("fl_lock_hooks", [0; 3])? != 0 {
            probes.frequent_hooks.add_lock_hooks();
        }
        Ok(probes)
    }

    /// Runs one of the programs that no hook calls, on this thread.
    pub(crate) fn run(&self, name: &str, arguments: [u64; 3]) -> Result<u32, ProbeError> {
        let mut options = RawTracePointRunOptions::new();
        options.args[..3].copy_from_slice(&arguments);
        let result = raw_program(&mut lock(&self.programs), name).test_run(options);
        Ok(result.map_err(ProbeError::trying(format!("run the eBPF program {name}")))?.return_value)
    }
}

/// Most of the start-up is the kernel's verifier, which can check several programs at once.
fn load_programs(ebpf: &mut Ebpf) -> Result<(), ProbeError> {
    let mut waiting: Vec<_> = ebpf.programs_mut().collect();
    // Those that close a fault take longest, and are taken first so that no thread is left with one at the end.
    waiting.sort_by_key(|(name, _)| ["fl_call_", "fl_fault_", "fl_signal"].iter().any(|start| name.starts_with(start)));
    let waiting = Mutex::new(waiting);
    let load_some = || {
        std::iter::from_fn(|| lock(&waiting).pop()).try_for_each(|(name, program)| {
            let loaded = match program {
                Program::PerfEvent(program) => program.load(),
                Program::RawTracePoint(program) => program.load(),
                _ => unreachable!("the object has only these two types of program"),
            };
            loaded.map_err(ProbeError::trying(format!("load the eBPF program {name}")))
        })
    };
    let helpers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_LOADERS) - 1;
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().name("load".to_owned()).spawn_scoped(scope, load_some).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let joined =
            helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        std::iter::once(load_some()).chain(joined).collect()
    })
}

/// The time between two of the kernel's timer ticks.
pub fn tick_ns() -> u64 {
    rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse).tv_nsec.cast_unsigned()
}

pub(crate) fn raw_program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut RawTracePoint {
    match ebpf.program_mut(name) {
        Some(Program::RawTracePoint(program)) => program,
        _ => unreachable!("the object has a raw tracepoint program {name}"),
    }
}

fn shared_array<T: bytemuck::Pod>(ebpf: &Ebpf, name: &str) -> Result<SharedArray<T>, ProbeError> {
    match ebpf.map(name) {
        Some(Map::Array(map)) => SharedArray::map(map),
        _ => unreachable!("the object has an array {name}"),
    }
}

fn take_map<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<Mutex<T>, ProbeError> {
    let map = ebpf.take_map(name).unwrap_or_else(|| unreachable!("the object has a map {name}"));
    T::try_from(map).map(Mutex::new).map_err(ProbeError::trying(format!("use the map {name}")))
}
