//! The memory of some processes, seen from outside. This is its one reader.
//!
//! smaps gives every mapping's resident bytes. Inside the anonymous ones, glibc's heaps and the padding of huge pages
//! are told apart by reading the memory itself. Nothing here stops a process, writes to it or faults a page in.
//!
//! [`read`] does all of that once. A [`FootprintWatch`] polls the cheap totals, and reads near a peak as far as its
//! [`Effort`] allows.

mod cause;
mod census;
mod contents;
mod glibc;
mod mappings;
mod memory;
mod owner;
mod reader;
mod smaller_sizes;
mod watch;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use faultline_account::Footprint;
use procfs::process::Status;

use self::cause::Causes;
#[cfg(feature = "fuzz")]
pub use self::glibc::model::check_walk;
use self::reader::Reader;
pub use self::watch::{Effort, FootprintWatch, Peak};
use crate::{Members, tasks};

/// All that can be known of what `members` hold now. It has no process if they have ended or may not be looked at.
pub fn read(members: &Members, progress: &Progress) -> Footprint {
    let reader = Reader::default();
    census::take(&with_memory(members, &reader), Depth::Full, &mut Causes::since_now(), &reader, progress)
}

/// Their anonymous memory now, swap included. It is cheap, and counts a page once for each process that has it.
pub fn anonymous_bytes(members: &Members) -> Option<u64> {
    with_memory(members, &Reader::default()).iter().map(Member::anonymous_bytes).reduce(|sum, bytes| sum + bytes)
}

/// Lets another thread follow a [`read`].
#[derive(Default)]
pub struct Progress {
    read_bytes: AtomicU64,
    /// What is done at the start and at the end of the present process, and in all.
    bounds: [AtomicU64; 3],
}

impl Progress {
    /// How much is done, and of what total.
    pub fn so_far(&self) -> (u64, u64) {
        let [least, most, total] = [0, 1, 2].map(|index| self.bounds[index].load(Relaxed));
        ((least + self.read_bytes.load(Relaxed)).min(most), total)
    }

    fn begin_process(&self, bytes: u64, total: u64) {
        self.read_bytes.store(0, Relaxed);
        self.bounds[0].store(self.bounds[1].fetch_add(bytes, Relaxed), Relaxed);
        self.bounds[2].store(total, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.read_bytes.fetch_add(bytes, Relaxed);
    }
}

/// How far a reading goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Depth {
    /// smaps alone.
    Mappings,
    /// A small sample of the huge pages, and the heaps until this thread's CPU clock shows the deadline.
    Light {
        deadline_ns: u64,
    },
    Full,
}

/// A process that has memory.
struct Member {
    pid: u32,
    /// One of its live threads: a main thread that has exited shows no memory.
    tid: u32,
    status: Status,
}

impl Member {
    fn of(pid: u32, reader: &Reader) -> Option<Self> {
        let by_thread = |tid| {
            let status = reader.status(pid, tid).filter(|status| status.vmrss.is_some())?;
            Some(Self { pid, tid, status })
        };
        by_thread(pid).or_else(|| tasks::threads(pid).ok()?.into_iter().find_map(by_thread))
    }

    fn resident_bytes(&self) -> u64 {
        (self.status.vmrss.unwrap_or(0) + self.status.hugetlbpages.unwrap_or(0)) << 10
    }

    fn anonymous_bytes(&self) -> u64 {
        (self.status.rssanon.unwrap_or(0) + self.status.vmswap.unwrap_or(0)) << 10
    }
}

fn with_memory(members: &Members, reader: &Reader) -> Vec<Member> {
    members.list().into_iter().filter_map(|pid| Member::of(pid, reader)).collect()
}

#[cfg(test)]
mod tests;
