//! Page faults: how many, where, of what kind, and how long they took.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Histogram;
use super::measurement::less;

/// Why a fault was taken, or what it took.
///
/// Each fault has one of the [`FaultKind::CAUSES`]. It may have other kinds besides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// It got anonymous memory beyond the most that its process had held.
    FirstTouch,
    /// It got anonymous memory, and would not have been taken had the process kept what it gave back.
    Repeat,
    /// It copied a page that was shared with a parent, a child or a file.
    CopyOnWrite,
    /// It mapped a page of a file.
    File,
    /// It got no new page: a swap-in, a NUMA hint, shared memory that is warm, or a write to a page that a fork shares no longer.
    Remap,
    /// It mapped a huge page, of any size.
    Huge,
    /// It waited for I/O.
    Major,
    /// It mapped shared memory that was there already.
    Shared,
    /// It was a read of memory that was never written, and mapped the zero page.
    ZeroPage,
    /// It was a write to the zero page, and so the page's second fault.
    AfterRead,
}

impl FaultKind {
    /// Every kind.
    pub const ALL: [Self; 10] = [
        Self::FirstTouch,
        Self::Repeat,
        Self::CopyOnWrite,
        Self::File,
        Self::Remap,
        Self::Huge,
        Self::Major,
        Self::Shared,
        Self::ZeroPage,
        Self::AfterRead,
    ];
    /// The kinds that exclude each other.
    pub const CAUSES: [Self; 5] = [Self::FirstTouch, Self::Repeat, Self::CopyOnWrite, Self::File, Self::Remap];

    /// The kind's name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::FirstTouch => "first_touch",
            Self::Repeat => "repeat",
            Self::CopyOnWrite => "copy_on_write",
            Self::File => "file",
            Self::Remap => "remap",
            Self::Huge => "huge",
            Self::Major => "major",
            Self::Shared => "shared",
            Self::ZeroPage => "zero_page",
            Self::AfterRead => "after_read",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::FirstTouch => "first touch",
            Self::CopyOnWrite => "copy-on-write",
            Self::Shared => "warm shared memory",
            Self::ZeroPage => "read of the zero page",
            Self::AfterRead => "write after such a read",
            other => other.key(),
        })
    }
}

/// What the count of a kind rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The kernel showed it for each fault.
    Counted,
    /// Each fault was seen, and its kind follows from what the process had given back.
    Inferred,
    /// It was worked out from totals: without the probes, or for the time between their bursts.
    Estimated,
}

/// What is known of a kind beside its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KindDetail {
    /// The faults' time in the fault rows.
    pub ns: Option<u64>,
    /// What the count rests on.
    pub basis: Basis,
}

/// Page faults: how many, where, and how long they took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Faults {
    /// Faults that the probes saw complete. The fallback gives `rusage_count` less `populated`.
    pub count: Option<u64>,
    /// Faults taken inside calls that populate memory, which raise no events.
    pub populated: Option<u64>,
    /// The kernel's own count for the same threads and span: the sum of those two.
    pub rusage_count: Option<u64>,
    /// Faults that waited for I/O.
    pub major: Option<u64>,
    /// The part of `count` behind the row `fault_trace`.
    pub trace: Option<u64>,
    /// The part of `count` behind the row `fault_guest`.
    pub guest: Option<u64>,
    /// The part of `count` behind the row `fault_other`.
    pub other: Option<u64>,
    /// See [`FaultKind::FirstTouch`].
    pub first_touch: Option<u64>,
    /// See [`FaultKind::Repeat`].
    pub repeat: Option<u64>,
    /// See [`FaultKind::CopyOnWrite`].
    pub copy_on_write: Option<u64>,
    /// See [`FaultKind::File`].
    pub file: Option<u64>,
    /// See [`FaultKind::Remap`].
    pub remap: Option<u64>,
    /// See [`FaultKind::Huge`].
    pub huge: Option<u64>,
    /// See [`FaultKind::Shared`].
    pub shared: Option<u64>,
    /// See [`FaultKind::ZeroPage`].
    pub zero_page: Option<u64>,
    /// See [`FaultKind::AfterRead`].
    pub after_read: Option<u64>,
    /// The time and the basis of each kind whose count is known.
    pub kinds: BTreeMap<FaultKind, KindDetail>,
    /// The anonymous memory that was faulted in, by first touches and repeats.
    pub anonymous_bytes: Option<u64>,
    /// The part of `anonymous_bytes` that repeats faulted in.
    pub repeat_bytes: Option<u64>,
    /// The part of `count` that was not timed one by one, because the faults were dense or fell between bursts.
    pub untimed: Option<u64>,
    /// The median latency, from the kernel's entry hook to its completion hook.
    pub p50_ns: Option<u64>,
    /// The 99th percentile.
    pub p99_ns: Option<u64>,
    /// The longest fault that was timed.
    pub max_ns: Option<u64>,
    /// Every fault's latency, apart from those between bursts.
    pub histogram: Option<Histogram>,
}

impl Faults {
    /// Sets the histogram and the latencies that follow from it. No fault took longer than `max_ns`.
    pub fn set_latencies(&mut self, histogram: Histogram, max_ns: u64) {
        [self.p50_ns, self.p99_ns, self.max_ns] =
            [0.5, 0.99, 1.0].map(|share| histogram.quantile(share).map(|ns| ns.min(max_ns)));
        self.histogram = Some(histogram);
    }

    /// The count of one kind. The causes add up to `count` and `populated` together.
    pub fn of_kind(&self, kind: FaultKind) -> Option<u64> {
        match kind {
            FaultKind::FirstTouch => self.first_touch,
            FaultKind::Repeat => self.repeat,
            FaultKind::CopyOnWrite => self.copy_on_write,
            FaultKind::File => self.file,
            FaultKind::Remap => self.remap,
            FaultKind::Huge => self.huge,
            FaultKind::Major => self.major,
            FaultKind::Shared => self.shared,
            FaultKind::ZeroPage => self.zero_page,
            FaultKind::AfterRead => self.after_read,
        }
    }

    /// The share (0 to 1) of all faults that are known to be of one kind.
    pub fn share_of(&self, kind: FaultKind) -> f64 {
        let all = self.count.unwrap_or(0).saturating_add(self.populated.unwrap_or(0));
        self.of_kind(kind).unwrap_or(0) as f64 / all.max(1) as f64
    }

    /// Sets all that is known of one kind.
    pub fn set_kind(&mut self, kind: FaultKind, count: u64, detail: KindDetail) {
        *match kind {
            FaultKind::FirstTouch => &mut self.first_touch,
            FaultKind::Repeat => &mut self.repeat,
            FaultKind::CopyOnWrite => &mut self.copy_on_write,
            FaultKind::File => &mut self.file,
            FaultKind::Remap => &mut self.remap,
            FaultKind::Huge => &mut self.huge,
            FaultKind::Major => &mut self.major,
            FaultKind::Shared => &mut self.shared,
            FaultKind::ZeroPage => &mut self.zero_page,
            FaultKind::AfterRead => &mut self.after_read,
        } = Some(count);
        self.kinds.insert(kind, detail);
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let mut faults = Self {
            count: less(self.count, earlier.count),
            populated: less(self.populated, earlier.populated),
            rusage_count: less(self.rusage_count, earlier.rusage_count),
            major: less(self.major, earlier.major),
            trace: less(self.trace, earlier.trace),
            guest: less(self.guest, earlier.guest),
            other: less(self.other, earlier.other),
            untimed: less(self.untimed, earlier.untimed),
            anonymous_bytes: less(self.anonymous_bytes, earlier.anonymous_bytes),
            repeat_bytes: less(self.repeat_bytes, earlier.repeat_bytes),
            ..Self::default()
        };
        for (&kind, detail) in &self.kinds {
            let count = less(self.of_kind(kind), earlier.of_kind(kind)).unwrap_or(0);
            let ns = less(detail.ns, earlier.kinds.get(&kind).and_then(|then| then.ns));
            faults.set_kind(kind, count, KindDetail { ns, ..*detail });
        }
        if let Some(now) = &self.histogram {
            let added = earlier.histogram.as_ref().map_or_else(|| now.clone(), |then| now.since(then));
            faults.set_latencies(added, self.max_ns.unwrap_or(u64::MAX));
        }
        faults
    }
}
