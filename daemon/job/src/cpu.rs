//! One virtual CPU: a trace, a memory and a thread, from opening the trace through teardown.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use faultline_mapping::observe::{self, Observer, Role};
use faultline_mapping::smaps;
use faultline_memory::{Error, Memory, Snapshot, SnapshotError, Usage};
use faultline_replay::{Replay, ReplayError, Seat, Totals};
use faultline_trace::{Reader, TraceError};

use crate::resources::{Supply, blame};
use crate::{Files, Handle, JobError, Spec};

/// The steps between two stamps of the virtual clock: about a hundred thousand accesses.
const STEPS_PER_BATCH: u32 = 16;
/// How often watchers get new figures about the memory.
const SHOW_MEMORY_EVERY: Duration = Duration::from_millis(100);

/// What the virtual CPUs of one run share.
pub(crate) struct Run<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) files: &'a Files,
    pub(crate) handle: &'a Handle,
    pub(crate) supply: &'a Supply<'a>,
    pub(crate) observer: Arc<dyn Observer>,
    /// Only the last of a job's repeats saves.
    pub(crate) last: bool,
    /// Opened by the first CPU that needs it.
    pub(crate) snapshot: Mutex<std::sync::Weak<Snapshot>>,
}

/// What one virtual CPU did.
#[derive(Default)]
pub(crate) struct Done {
    pub(crate) partial: bool,
    pub(crate) cut_off: bool,
    pub(crate) format: Option<&'static str>,
    pub(crate) totals: Totals,
    pub(crate) digest: Option<u64>,
    pub(crate) values_made_up: bool,
    pub(crate) remarks: Vec<String>,
    pub(crate) usage: Usage,
    pub(crate) mappings: Option<Vec<smaps::Usage>>,
    pub(crate) saved_pages: Option<u64>,
    pub(crate) virtual_ns: Option<u64>,
    pub(crate) span: Option<(Instant, Instant)>,
}

impl Run<'_> {
    /// Replays trace `index` on this thread. With `kept`, it continues in that memory, or leaves a new one there.
    pub(crate) fn cpu(
        &self,
        index: usize,
        mut seat: Seat<'_>,
        kept: Option<&mut Option<Memory>>,
    ) -> Result<Done, JobError> {
        // A virtual clock that paces others must see every access, in short steps.
        let helpers = (self.files.traces.len() == 1).then(|| self.spec.helpers());
        let is_kept = kept.is_some();
        let name = if self.files.traces.len() == 1 { "replay".to_owned() } else { format!("cpu {index}") };
        let _entered = observe::enter(self.observer.clone(), Role::Replay, &name);
        seat.arrive();
        // An unprobed clock leaves out tier time only from its first reading on, and pays for that with system calls.
        // A lone CPU's is not needed, so it is left unread.
        let clock = || (self.files.traces.len() > 1).then(observe::virtual_ns).flatten();
        clock();
        let start = Instant::now();
        let mut own = None;
        let result = self.replay(index, seat, helpers, is_kept, kept.unwrap_or(&mut own));
        self.handle.gauge(index).forget_ranges();
        drop(own);
        if result.is_err() {
            self.handle.cancel();
        }
        result.map(|done| Done { virtual_ns: clock(), span: Some((start, Instant::now())), ..done })
    }

    fn replay(
        &self,
        index: usize,
        seat: Seat<'_>,
        helpers: Option<usize>,
        is_kept: bool,
        memory: &mut Option<Memory>,
    ) -> Result<Done, JobError> {
        let trace = &self.files.traces[index];
        let failed = |cause| match cause {
            ReplayError::Memory { cause, .. }
                if self.files.restore.is_some() && matches!(*cause, Error::Snapshot(_)) =>
            {
                blame(*cause, self.files.restore.as_ref())
            }
            cause => JobError::Replay { trace: trace.name.clone(), cause },
        };
        let files = trace.files.iter().map(File::try_clone).collect::<Result<_, _>>().map_err(JobError::Start)?;
        let stop = self.handle.stop_flag().clone();
        // SAFETY: the manual asks users to leave a trace alone while it is mapped, or else to have it read. The loops
        // also fetch each byte once and through a pointer, so that a change cannot break a bound.
        let mut reader = match unsafe { Reader::open_in_place(files, &self.spec.read, &self.supply.buffers, stop) } {
            Err(TraceError::Interrupted) => return Ok(Done { partial: true, ..Done::default() }),
            opened => opened.map_err(|error| failed(error.into()))?,
        };
        if self.files.traces.len() > 1 {
            reader.parse_alone();
        }
        let memory = match memory {
            Some(memory) => memory,
            none => none.insert(self.new_memory(index, is_kept)?),
        };
        // Cached blocks are resident already, and a warm job should need the same ones as the job before.
        if helpers > Some(0) && !is_kept && !self.supply.is_cached {
            memory.allow_faults_ahead();
        }
        let mut replay = Replay::new(self.spec.backend);
        if let Some(helpers) = helpers {
            replay = replay.with_bins(helpers);
        }
        let whole = match self.steps(index, seat, &mut replay, &mut reader, memory) {
            Err(ReplayError::Trace(TraceError::Interrupted)) => false,
            ended => ended.map_err(failed)?,
        };
        self.handle.gauge(index).show_memory(memory);
        let mut done = Done {
            partial: !whole || reader.is_cut_off(),
            cut_off: whole && reader.is_cut_off(),
            format: Some(reader.format().name()),
            totals: replay.totals(),
            values_made_up: reader.values_made_up(),
            remarks: crate::flags::remarks(&reader),
            usage: memory.usage(),
            ..Done::default()
        };
        drop((reader, replay));
        done.mappings = smaps::usage(&memory.ranges()).ok();
        let about_restored = |error| blame(error, self.files.restore.as_ref());
        memory.check_snapshot().map_err(about_restored)?;
        if whole && self.spec.digest {
            done.digest = Some(memory.digest().map_err(about_restored)?);
        }
        if let Some(target) = self.files.save.as_ref().filter(|_| !done.partial && self.last) {
            done.saved_pages = Some(memory.save(&target.file).map_err(|error| match error {
                Error::Snapshot(SnapshotError::Write(_)) => blame(error, Some(target)),
                error => about_restored(error),
            })?);
        }
        Ok(done)
    }

    fn new_memory(&self, index: usize, is_kept: bool) -> Result<Memory, JobError> {
        let restore = self.files.restore.as_ref();
        let snapshot = restore.map(|named| {
            let mut shared = faultline_host::lock(&self.snapshot);
            let snapshot = shared.upgrade().map_or_else(|| self.supply.open(named), Ok)?;
            *shared = Arc::downgrade(&snapshot);
            Ok(snapshot)
        });
        let spill = self.files.spill.get(index).map(File::try_clone).transpose().map_err(JobError::Start)?;
        self.supply.memory(snapshot.transpose()?, spill, is_kept).map_err(|error| blame(error, restore))
    }

    /// Replays until the trace ends, which gives true, or the job is stopped.
    fn steps(
        &self,
        index: usize,
        mut seat: Seat<'_>,
        replay: &mut Replay,
        reader: &mut Reader,
        memory: &mut Memory,
    ) -> Result<bool, ReplayError> {
        let gauge = self.handle.gauge(index);
        let company = self.files.traces.len() > 1;
        let mut next_show = Instant::now();
        let mut steps = 0u32;
        while !self.handle.stop_flag().load(Relaxed) {
            let more = replay.step(reader, memory)?;
            gauge.show_progress(replay.totals().accesses, reader.progress());
            let batch_ends = !more || steps.is_multiple_of(STEPS_PER_BATCH);
            if batch_ends {
                observe::batch();
                if Instant::now() >= next_show {
                    gauge.show_memory(memory);
                    next_show = Instant::now() + SHOW_MEMORY_EVERY;
                }
            }
            if !more {
                return Ok(true);
            }
            if company && (batch_ends || self.spec.max_drift_ns.is_some()) {
                seat.report(observe::virtual_ns().unwrap_or(0));
            }
            steps = steps.wrapping_add(1);
        }
        replay.flush(memory).map(|()| false)
    }
}
