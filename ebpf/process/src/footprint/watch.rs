//! Follows the memory of some processes from a thread of its own, and keeps the footprint at their peak.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use faultline_account::footprint::{Series, Unknown};
use faultline_account::{Footprint, Residency};
use faultline_host::own_cpu_ns;

use super::{Causes, Depth, Member, Progress, Reader, census, with_memory};
use crate::Members;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
/// The CPU time that polls may take in a short run.
const POLLING_ALLOWANCE_NS: u64 = 20_000_000;
/// The same for reads of a command, and for the last read of a process that runs on.
const READING_ALLOWANCE_NS: u64 = 130_000_000;
/// A light watch leaves less anonymous memory than this unread.
const LEAST_READ_BYTES: u64 = 16 << 20;

/// How much a watch may cost, and so how much it learns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    /// Of one core's time, beyond the allowances. Half is for polls, and half for reads.
    share: f64,
    reading_allowance_ns: u64,
    is_thorough: bool,
    /// Memory is read again when it has grown by this factor, or when the run has.
    step: f64,
    longest_pause: Duration,
}

impl Effort {
    /// For when the footprint is all that is wanted. It may take a core.
    pub const THOROUGH: Self =
        Self { is_thorough: true, step: 1.1, longest_pause: Duration::from_millis(20), ..Self::light(2.0) };

    /// For beside another measurement of a command. It takes `share` of one core, and reads a heap only if that fits.
    pub const fn light(share: f64) -> Self {
        let (share, longest_pause) = (share.max(1e-4), Duration::from_millis(250));
        Self { share, reading_allowance_ns: READING_ALLOWANCE_NS, is_thorough: false, step: 2.0, longest_pause }
    }

    /// The same for a live service, which gets no allowance for reads until the watch ends.
    pub const fn attached(share: f64) -> Self {
        Self { reading_allowance_ns: 0, ..Self::light(share) }
    }
}

/// The most that some processes held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    /// The larger of what `footprint` holds and the kernel's high-water mark for any one process, when last polled.
    pub resident_bytes: Option<u64>,
    /// The latest near the peak. A short peak can fall between two, and a run of a few milliseconds gets none.
    pub footprint: Option<Footprint>,
    /// Their anonymous memory at each poll.
    pub series: Series,
    /// What a process that ended during a read may have been spared: the kernel then frees its memory on the reader's
    /// time.
    spared_ns: u64,
}

impl Peak {
    /// The most that reading took off the exits of a run that used `cpu_ns`, if that is over 1% of it.
    pub fn missed_exit_ns(&self, cpu_ns: u64) -> Option<u64> {
        Some(self.spared_ns).filter(|&spared_ns| spared_ns > cpu_ns / 100)
    }
}

/// Watches until this is finished or dropped. Do that promptly once the processes have been reaped.
pub struct FootprintWatch {
    members: Members,
    reader: Arc<Reader>,
    running: Sender<()>,
    thread: JoinHandle<Peak>,
}

impl FootprintWatch {
    /// Starts on processes that have called `exec`.
    pub fn start(members: Members, effort: Effort) -> io::Result<Self> {
        let (running, finished) = mpsc::channel();
        let reader = Arc::<Reader>::default();
        let (watched, shared) = (members.clone(), Arc::clone(&reader));
        let watch = move || Watcher::new(&watched, effort, &shared).run(&finished);
        Ok(Self { members, reader, running, thread: faultline_host::thread::spawn("footprint", watch)? })
    }

    /// What they hold now. `None` if they have ended or may not be looked at.
    pub fn now(&self) -> Option<Residency> {
        let members = with_memory(&self.members, &self.reader);
        let footprint =
            census::take(&members, Depth::Mappings, &mut Causes::default(), &self.reader, &Progress::default());
        (!footprint.processes.is_empty()).then(|| footprint.residency())
    }

    /// Reads them once more if they still run, and gives the peak.
    pub fn finish(self) -> Peak {
        drop(self.running);
        let peak = self.thread.join().unwrap_or_default();
        Peak { spared_ns: self.reader.spared_ns(), ..peak }
    }
}

struct Watcher<'a> {
    members: &'a Members,
    effort: Effort,
    reader: &'a Reader,
    began: Instant,
    causes: Causes,
    peak: Peak,
    /// The largest high-water mark at the start. It may be from long ago, so only a rise above it counts.
    old_mark_bytes: u64,
    /// The polled total at the poll before, and at the fullest read.
    polled_bytes: u64,
    read_bytes: u64,
    read_at: Duration,
    /// Whether that read was allowed to walk heaps.
    has_walked: bool,
    /// The CPU time of all reads.
    reading_ns: u64,
}

impl<'a> Watcher<'a> {
    fn new(members: &'a Members, effort: Effort, reader: &'a Reader) -> Self {
        Self {
            members,
            effort,
            reader,
            began: Instant::now(),
            causes: Causes::since_now(),
            peak: Peak::default(),
            old_mark_bytes: high_water_mark(&with_memory(members, reader)),
            polled_bytes: 0,
            read_bytes: 0,
            read_at: Duration::ZERO,
            has_walked: false,
            reading_ns: 0,
        }
    }

    fn run(mut self, finished: &Receiver<()>) -> Peak {
        let mut pause = SHORTEST_PAUSE;
        while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            self.poll(false);
            let unpaid_ns = own_cpu_ns().saturating_sub(POLLING_ALLOWANCE_NS + self.reading_ns);
            let (paid_for, elapsed) =
                (Duration::from_nanos(unpaid_ns).div_f64(self.effort.share / 2.0), self.began.elapsed());
            pause =
                (elapsed / 16).clamp(SHORTEST_PAUSE, self.effort.longest_pause).max(paid_for.saturating_sub(elapsed));
        }
        self.poll(true);
        self.peak
    }

    fn poll(&mut self, is_last: bool) {
        let (members, now) = (with_memory(self.members, self.reader), self.began.elapsed());
        let mark = Some(high_water_mark(&members)).filter(|&mark| mark > self.old_mark_bytes);
        self.peak.resident_bytes = self.peak.resident_bytes.max(mark);
        let Some(anonymous_bytes) = members.iter().map(Member::anonymous_bytes).reduce(|sum, bytes| sum + bytes) else {
            return;
        };
        self.peak.series.push(now.as_nanos() as u64, anonymous_bytes);
        let bytes: u64 = members.iter().map(Member::resident_bytes).sum();
        let is_growing = bytes > std::mem::replace(&mut self.polled_bytes, bytes) + bytes / 100;
        let wait = if self.has_walked { self.effort.step } else { Effort::THOROUGH.step };
        let is_due = match is_growing {
            true => bytes as f64 > self.effort.step * self.read_bytes as f64,
            // Blocks can be freed, and pages turn huge or small, while the total stands still.
            false => bytes > self.read_bytes + bytes / 100 || now > self.read_at.mul_f64(wait),
        };
        let budget_ns = if is_last { READING_ALLOWANCE_NS } else { self.budget_ns() };
        if !is_near(bytes, self.read_bytes) || !(is_last || is_due) || budget_ns == 0 {
            return;
        }
        let began_ns = own_cpu_ns();
        // A heap that is still filling is not worth the allowance.
        let may_walk = is_last || (!is_growing && bytes <= self.read_bytes + bytes / 100);
        let depth = match (self.effort.is_thorough, anonymous_bytes >= LEAST_READ_BYTES) {
            // A long walk would miss the peak.
            (true, true) if is_growing && !is_last => {
                Depth::Light { deadline_ns: began_ns + 10_000_000 + now.as_nanos() as u64 / 10 }
            }
            (true, _) => Depth::Full,
            (false, true) => Depth::Light { deadline_ns: began_ns + if may_walk { budget_ns } else { 0 } },
            (false, false) => Depth::Light { deadline_ns: 0 },
        };
        let footprint = census::take(&members, depth, &mut self.causes, self.reader, &Progress::default());
        self.reading_ns += own_cpu_ns() - began_ns;
        (self.read_at, self.has_walked) = (now, may_walk);
        let fullest_bytes = self.peak.footprint.as_ref().map_or(0, |fullest| fullest.resident_bytes);
        if !footprint.processes.is_empty() && is_near(footprint.resident_bytes, fullest_bytes) {
            self.read_bytes = self.read_bytes.max(bytes);
            self.peak.resident_bytes = self.peak.resident_bytes.max(Some(footprint.resident_bytes));
            if self.peak.footprint.as_ref().is_none_or(|fullest| replaces(&footprint, fullest)) {
                self.peak.footprint = Some(footprint);
            }
        }
    }

    /// What the next read may cost: two thirds of what is left, so that a heap which is too large leaves something for later.
    fn budget_ns(&self) -> u64 {
        let earned_ns = self.began.elapsed().mul_f64(self.effort.share / 2.0).as_nanos() as u64;
        (self.effort.reading_allowance_ns + earned_ns).saturating_sub(self.reading_ns) * 2 / 3
    }
}

/// A footprint in which less is known replaces another only if it is clearly larger.
fn replaces(new: &Footprint, old: &Footprint) -> bool {
    let known = |footprint: &Footprint| footprint.parts.named().iter().filter(|(_, bytes)| bytes.is_some()).count();
    let margin = if new.why_unknown == Some(Unknown::Ended) { 5 } else { 20 };
    known(new) >= known(old) || new.resident_bytes > old.resident_bytes + old.resident_bytes / margin
}

/// Whether `bytes` is at least nearly `most`.
fn is_near(bytes: u64, most: u64) -> bool {
    bytes >= most - most / 50
}

fn high_water_mark(members: &[Member]) -> u64 {
    members.iter().filter_map(|member| member.status.vmhwm).max().unwrap_or(0) << 10
}
