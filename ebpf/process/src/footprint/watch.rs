//! Follows a process's memory from a thread of its own, and keeps the fullest look.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use faultline_account::Footprint;
use faultline_host::own_cpu_ns;

use super::{Causes, Loaded, Member, Reader, family, look, now};

/// The bounds on the time between two polls, which grows with the run.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(250));
/// Beyond an allowance for short runs, watching takes one part in this many of one core's time.
const TIME_PER_COST: u32 = 100;
const ALLOWANCE: Duration = Duration::from_millis(50);

/// The most that a process and its descendants held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    /// The larger of what `footprint` holds and the kernel's high-water mark for any one process, when last polled.
    pub resident_bytes: Option<u64>,
    /// The fullest look. A short peak can fall between two looks, and a run of a few milliseconds gets none.
    pub footprint: Option<Footprint>,
    /// What a process that ended during a look may have been spared: the kernel then frees its memory on the looker's
    /// time.
    spared_ns: u64,
}

impl Peak {
    /// The most that looking took off the exits of a run that used `cpu_ns`, if that is over 1% of it.
    pub fn missed_exit_ns(&self, cpu_ns: u64) -> Option<u64> {
        Some(self.spared_ns).filter(|&spared_ns| spared_ns > cpu_ns / 100)
    }
}

/// Looks at a process until this is finished or dropped. Do that promptly once the process has been reaped.
pub struct FootprintWatch {
    pid: u32,
    reader: Arc<Reader>,
    running: Sender<()>,
    thread: JoinHandle<Peak>,
}

impl FootprintWatch {
    /// Starts on a process that has called `exec`.
    pub fn start(pid: u32) -> io::Result<Self> {
        let (running, finished) = mpsc::channel();
        let reader = Arc::<Reader>::default();
        let shared = Arc::clone(&reader);
        let thread = faultline_host::thread::spawn("footprint", move || Watcher::new(pid, &shared).run(&finished))?;
        Ok(Self { pid, reader, running, thread })
    }

    /// What the process and its descendants hold now. `None` if they have ended or may not be looked at.
    pub fn now(&self) -> Option<Footprint> {
        now(self.pid, &self.reader)
    }

    /// What they are made of now, on the same terms.
    pub fn loaded(&self) -> Option<Loaded> {
        Loaded::now(self.pid, &self.reader)
    }

    /// Takes a last look if the process still runs, and gives the peak.
    pub fn finish(self) -> Peak {
        drop(self.running);
        let peak = self.thread.join().unwrap_or_default();
        Peak { spared_ns: self.reader.spared_ns(), ..peak }
    }
}

struct Watcher<'a> {
    pid: u32,
    reader: &'a Reader,
    began: Instant,
    causes: Causes,
    peak: Peak,
    /// The largest high-water mark at the start. It may be from long ago, so only a rise above it counts.
    old_mark_bytes: u64,
    /// The polled total at the poll before, and at the fullest look.
    polled_bytes: u64,
    looked_bytes: u64,
    looked_at: Duration,
}

impl<'a> Watcher<'a> {
    fn new(pid: u32, reader: &'a Reader) -> Self {
        Self {
            pid,
            reader,
            began: Instant::now(),
            causes: Causes::since_now(),
            peak: Peak::default(),
            old_mark_bytes: high_water_mark(&family(pid, reader)),
            polled_bytes: 0,
            looked_bytes: 0,
            looked_at: Duration::ZERO,
        }
    }

    fn run(mut self, finished: &Receiver<()>) -> Peak {
        let mut pause = PAUSES.0;
        while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            self.consider(&family(self.pid, self.reader), false);
            let paid_for = Duration::from_nanos(own_cpu_ns()).saturating_sub(ALLOWANCE) * TIME_PER_COST;
            let elapsed = self.began.elapsed();
            pause = (elapsed / 16).clamp(PAUSES.0, PAUSES.1).max(paid_for.saturating_sub(elapsed));
        }
        self.consider(&family(self.pid, self.reader), true);
        self.peak
    }

    fn consider(&mut self, family: &[Member], is_last: bool) {
        let mark = Some(high_water_mark(family)).filter(|&mark| mark > self.old_mark_bytes);
        self.peak.resident_bytes = self.peak.resident_bytes.max(mark);
        let (bytes, now): (u64, _) = (family.iter().map(Member::resident_bytes).sum(), self.began.elapsed());
        let is_growing = bytes > std::mem::replace(&mut self.polled_bytes, bytes) + bytes / 100;
        let is_due = match is_growing {
            true => bytes > 2 * self.looked_bytes,
            // Pages can turn huge, or small, while the total stands still.
            false => bytes > self.looked_bytes + bytes / 100 || now > 2 * self.looked_at,
        };
        if !is_near(bytes, self.looked_bytes) || !(is_last || is_due) {
            return;
        }
        let seen = look(family, &mut self.causes, self.reader);
        self.looked_at = now;
        let seen_bytes = seen.as_ref().map(Footprint::resident_bytes);
        let fullest_bytes = self.peak.footprint.as_ref().map_or(0, Footprint::resident_bytes);
        if seen_bytes.is_some_and(|seen_bytes| is_near(seen_bytes, fullest_bytes)) {
            self.looked_bytes = self.looked_bytes.max(bytes);
            self.peak.resident_bytes = self.peak.resident_bytes.max(seen_bytes);
            self.peak.footprint = seen;
        }
    }
}

/// Whether `bytes` is at least nearly `most`.
fn is_near(bytes: u64, most: u64) -> bool {
    bytes >= most - most / 50
}

fn high_water_mark(family: &[Member]) -> u64 {
    family.iter().filter_map(|member| member.status.vmhwm).max().unwrap_or(0) << 10
}
