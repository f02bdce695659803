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
const SERVICES_PAUSE: Duration = Duration::from_millis(80);
/// The CPU time that a short run may cost: in polls, in reads of smaps, and in walks of heaps.
const POLLING_ALLOWANCE_NS: u64 = 20_000_000;
const READING_ALLOWANCE_NS: u64 = 40_000_000;
const WALKING_ALLOWANCE_NS: u64 = 160_000_000;
/// A light watch leaves less anonymous memory than this unread.
const LEAST_READ_BYTES: u64 = 16 << 20;

/// How much a watch may cost, and so how much it learns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    /// Of one core's time, beyond the allowances. Polls, reads and walks get a third each.
    share: f64,
    has_allowances: bool,
    is_thorough: bool,
    /// Memory is read again when it has grown by this factor, or when the run has.
    step: f64,
    longest_pause: Duration,
}

impl Effort {
    /// For when the footprint is all that is wanted. It may take a core.
    pub const THOROUGH: Self =
        Self { is_thorough: true, step: 1.1, longest_pause: Duration::from_millis(20), ..Self::light(3.0) };

    /// For beside another measurement of a command. It takes `share` of one core, and reads a heap only if that fits.
    pub const fn light(share: f64) -> Self {
        let (share, longest_pause) = (share.max(1e-4), Duration::from_millis(250));
        Self {
            share,
            has_allowances: true,
            is_thorough: false,
            step: if share < 0.1 { 2.0 } else { 1.25 },
            longest_pause,
        }
    }

    /// The same for a live service, which gets no allowances. One read may go into debt, until the watch ends.
    pub const fn attached(share: f64) -> Self {
        Self { has_allowances: false, ..Self::light(share) }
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
    /// The total when it last grew by 1%, and when that was.
    grown: (u64, Duration),
    /// The reads that left the heaps alone, and the others.
    reads: Spending,
    walks: Spending,
}

#[derive(Clone, Copy, Default)]
struct Spending {
    cpu_ns: u64,
    last_at: Duration,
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
            grown: (0, Duration::ZERO),
            reads: Spending::default(),
            walks: Spending::default(),
        }
    }

    fn run(mut self, finished: &Receiver<()>) -> Peak {
        let (allowance_ns, shortest) =
            if self.effort.has_allowances { (POLLING_ALLOWANCE_NS, SHORTEST_PAUSE) } else { (0, SERVICES_PAUSE) };
        let mut pause = SHORTEST_PAUSE;
        while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            self.poll(false);
            let unpaid_ns = own_cpu_ns().saturating_sub(allowance_ns + self.reads.cpu_ns + self.walks.cpu_ns);
            let (paid_for, elapsed) =
                (Duration::from_nanos(unpaid_ns).div_f64(self.effort.share / 3.0), self.began.elapsed());
            // However dear polls are, each quarter of the run needs a few, or growth could not be told.
            let owed = paid_for.saturating_sub(elapsed).min(elapsed / 8);
            pause = (elapsed / 16).clamp(shortest, self.effort.longest_pause).max(owed);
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
        let Some((walks, walk_ns)) = self.plan(bytes, now, is_last) else { return };
        let began_ns = own_cpu_ns();
        let depth = match (self.effort.is_thorough, anonymous_bytes >= LEAST_READ_BYTES) {
            (true, is_large) if walks || !is_large => Depth::Full,
            // While it grows, a long walk would miss the peak.
            (true, _) => Depth::Light { deadline_ns: began_ns + 10_000_000 + now.as_nanos() as u64 / 10 },
            (false, is_large) => Depth::Light { deadline_ns: if walks && is_large { began_ns + walk_ns } else { 0 } },
        };
        let footprint = census::take(&members, depth, &mut self.causes, self.reader, &Progress::default());
        let spending = if walks { &mut self.walks } else { &mut self.reads };
        *spending = Spending { cpu_ns: spending.cpu_ns + own_cpu_ns() - began_ns, last_at: now };
        let fullest_bytes = self.peak.footprint.as_ref().map_or(0, |fullest| fullest.resident_bytes);
        if !footprint.processes.is_empty() && is_near(footprint.resident_bytes, fullest_bytes) {
            self.read_bytes = self.read_bytes.max(bytes);
            self.peak.resident_bytes = self.peak.resident_bytes.max(Some(footprint.resident_bytes));
            if self.peak.footprint.as_ref().is_none_or(|fullest| replaces(&footprint, fullest)) {
                self.peak.footprint = Some(footprint);
            }
        }
    }

    /// If a total of `bytes` is to be read now: whether with a walk of the heaps, and the CPU time for that.
    fn plan(&mut self, bytes: u64, now: Duration, is_last: bool) -> Option<(bool, u64)> {
        let exceeds = |earlier: u64, factor: f64| bytes as f64 > earlier as f64 * factor;
        let is_growing = exceeds(std::mem::replace(&mut self.polled_bytes, bytes), 1.01);
        if exceeds(self.grown.0, 1.01) {
            self.grown = (bytes, now);
        }
        if !is_near(bytes, self.read_bytes) {
            return None;
        }
        let Effort { share, has_allowances, is_thorough, step, .. } = self.effort;
        let left_ns = |allowance_ns: u64, spending: Spending| {
            let earned_ns = now.mul_f64(share / 3.0).as_nanos() as u64;
            (earned_ns + if has_allowances { allowance_ns } else { 0 }).saturating_sub(spending.cpu_ns)
        };
        // Half, so that a heap which is too large leaves something for when it has been freed.
        let walk_ns = if is_last { WALKING_ALLOWANCE_NS } else { left_ns(WALKING_ALLOWANCE_NS, self.walks) / 2 };
        let is_settled = if is_thorough { !is_growing } else { now > self.grown.1.mul_f64(1.1) };
        // Blocks can be freed, and pages turn huge or small, while the total stands still.
        let is_stale = now > self.walks.last_at.mul_f64(step) || self.walks.last_at < self.grown.1;
        let walks = is_last || (is_settled && is_stale && walk_ns > 0);
        let can_afford = left_ns(READING_ALLOWANCE_NS, self.reads) > 0;
        let least_growth = if is_growing {
            step
        } else if can_afford {
            1.01
        } else {
            step.min(1.25)
        };
        (walks || (exceeds(self.read_bytes, least_growth) && (has_allowances || can_afford)))
            .then_some((walks, walk_ns))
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
