//! The tracepoints, attached while any session needs them.

use std::sync::{Arc, Mutex, Weak};

use aya::programs::raw_trace_point::RawTracePointLink;

use crate::load::raw_program;
use crate::{ProbeError, Probes};
use faultline_host::lock;

/// What a hook is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The account: without it no session opens.
    Account,
    /// Compaction stalls, which a kernel built without compaction does not have.
    Compaction,
    /// Reclaim stalls.
    Reclaim,
    /// Reclaim stalls at a cgroup's limit, which a kernel built without memory cgroups does not have.
    CgroupReclaim,
    /// Waits for the address-space lock.
    Locks,
    /// TLB shootdowns, which only x86 has.
    Shootdowns,
}

/// Elsewhere a software event marks the start of a fault.
pub(crate) const FAULTS_HAVE_TRACEPOINTS: bool = cfg!(target_arch = "x86_64");

type Tracepoint = (&'static str, &'static str, Need);

/// These fire so often that they cost every busy process on the host. They are detached between bursts.
pub(crate) const FREQUENT: &[Tracepoint] = &[
    ("sched_switch", "fl_switch", Need::Account),
    ("sched_wakeup", "fl_wakeup", Need::Account),
    ("signal_deliver", "fl_signal", Need::Account),
    ("sys_exit", "fl_call_end", Need::Account),
    ("sys_enter", "fl_call_begin", Need::Account),
    ("mm_page_alloc", "fl_allocation", Need::Account),
    ("page_fault_user", "fl_fault_begin", Need::Account),
    ("page_fault_kernel", "fl_fault_begin", Need::Account),
];

/// These cost next to nothing, and stay on.
pub(crate) const RARE: &[Tracepoint] = &[
    ("sched_process_free", "fl_free", Need::Account),
    ("sched_process_exit", "fl_exit", Need::Account),
    ("sched_process_exec", "fl_exec", Need::Account),
    ("task_newtask", "fl_fork", Need::Account),
    ("mm_compaction_begin", "fl_stall_begin", Need::Compaction),
    ("mm_compaction_end", "fl_compact_end", Need::Compaction),
    ("mm_vmscan_direct_reclaim_begin", "fl_stall_begin", Need::Reclaim),
    ("mm_vmscan_direct_reclaim_end", "fl_reclaim_end", Need::Reclaim),
    ("mm_vmscan_memcg_reclaim_begin", "fl_stall_begin", Need::CgroupReclaim),
    ("mm_vmscan_memcg_reclaim_end", "fl_reclaim_end", Need::CgroupReclaim),
    ("contention_end", "fl_lock_taken", Need::Locks),
    ("contention_begin", "fl_lock_wanted", Need::Locks),
    #[cfg(target_arch = "x86_64")]
    ("tlb_flush", "fl_tlb_flush", Need::Shootdowns),
];

/// `locks.h` says why these depend on the kernel. They are frequent too.
const LOCK_TRACEPOINTS: &[Tracepoint] = &[
    ("mmap_lock_released", "fl_lock_released", Need::Locks),
    ("mmap_lock_acquire_returned", "fl_lock_taken", Need::Locks),
    ("mmap_lock_start_locking", "fl_lock_wanted", Need::Locks),
];

/// How attaching one tracepoint went.
#[derive(Clone, Debug)]
pub struct HookStatus {
    /// The tracepoint's name.
    pub name: &'static str,
    /// What it is needed for.
    pub need: Need,
    /// Why it is not attached, if it is not.
    pub failure: Option<String>,
}

pub(crate) struct Hooks {
    _links: Vec<RawTracePointLink>,
    pub(crate) statuses: Vec<HookStatus>,
}

/// Tracepoints that sessions share.
pub(crate) struct HookGroup {
    tracepoints: Vec<Tracepoint>,
    attached: Mutex<Weak<Hooks>>,
}

impl HookGroup {
    pub(crate) fn of(tracepoints: &[Tracepoint]) -> Self {
        Self { tracepoints: tracepoints.to_vec(), attached: Mutex::default() }
    }

    pub(crate) fn add_lock_hooks(&mut self) {
        self.tracepoints.extend(LOCK_TRACEPOINTS);
    }

    /// The hooks that other sessions hold, or else new ones.
    pub(crate) fn share(&self, probes: &Probes) -> Result<Arc<Hooks>, ProbeError> {
        let mut shared = lock(&self.attached);
        if let Some(hooks) = shared.upgrade() {
            return Ok(hooks);
        }
        let hooks = Arc::new(Hooks::attach(probes, &self.tracepoints)?);
        *shared = Arc::downgrade(&hooks);
        Ok(hooks)
    }

    /// Lets go of `hooks`. If that detaches them, it is over before anybody attaches the same programs again.
    pub(crate) fn release(&self, hooks: Arc<Hooks>) {
        let _shared = lock(&self.attached);
        drop(hooks);
    }

    pub(crate) fn is_attached(&self) -> bool {
        lock(&self.attached).strong_count() > 0
    }
}

impl Hooks {
    fn attach(probes: &Probes, tracepoints: &[Tracepoint]) -> Result<Self, ProbeError> {
        let (mut links, mut statuses) = (Vec::new(), Vec::new());
        let exists = |(_, program, _): &(_, &str, _)| FAULTS_HAVE_TRACEPOINTS || *program != "fl_fault_begin";
        for (name, program, need) in tracepoints.iter().copied().filter(exists) {
            let mut programs = lock(&probes.programs);
            let program = raw_program(&mut programs, program);
            let link = program.attach(name).and_then(|id| program.take_link(id));
            let failure = match link.map_err(ProbeError::trying(format!("attach to the tracepoint {name}"))) {
                Ok(link) => {
                    links.push(link);
                    None
                }
                Err(error) if need == Need::Account => return Err(error),
                Err(error) => Some(error.to_string()),
            };
            statuses.push(HookStatus { name, need, failure });
        }
        Ok(Self { _links: links, statuses })
    }
}
