//! A set-associative cache with least-recently-used replacement, and a TLB as one of those.

use std::fmt;
use std::ops::ControlFlow;
use std::str::FromStr;

use faultline_trace::{Reader, Result};
use serde::Serialize;

use crate::{Caches, HUGE_PAGE, PAGE};

const MAX_LINES: u64 = 1 << 24;
const MAX_WAYS: u64 = 1 << 16;
/// The second-level TLB of a server's core.
const TLB_SETS: u64 = 128;
pub(crate) const TLB_WAYS: u64 = 12;

/// The geometry of a cache, written `SETSxWAYSxBYTES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CacheShape {
    sets: u64,
    ways: u64,
    line_bytes: u64,
}

impl CacheShape {
    /// Parses a shape that can be one of the [`Caches`].
    pub fn of_processor(text: &str) -> Result<Self, String> {
        let shape: Self = text.parse()?;
        let fits = shape.line_bytes.is_power_of_two() && (4..=PAGE).contains(&shape.line_bytes);
        fits.then_some(shape).ok_or_else(|| format!("the bytes of a line must be a power of two from 4 to {PAGE}"))
    }

    /// What it holds.
    pub fn bytes(self) -> u64 {
        (self.sets * self.ways).saturating_mul(self.line_bytes)
    }

    pub(crate) fn line_bytes(self) -> u64 {
        self.line_bytes
    }
}

/// 32 KiB and 8 MiB, whatever the machine, so that a trace gives the same counts everywhere.
impl Default for Caches {
    fn default() -> Self {
        let shape = |sets, ways| CacheShape { sets, ways, line_bytes: 64 };
        Self { l1: shape(64, 8), last_level: shape(8192, 16) }
    }
}

impl FromStr for CacheShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Option<Vec<u64>> = text.split(['x', 'X']).map(|part| part.trim().parse().ok()).collect();
        let Some(&[sets @ 1..=u64::MAX, ways @ 1..=u64::MAX, line_bytes @ 1..=u64::MAX]) = numbers.as_deref() else {
            return Err("write SETSxWAYSxBYTES with three positive numbers, like 64x8x64".into());
        };
        if ways > MAX_WAYS || sets.saturating_mul(ways) > MAX_LINES {
            return Err(format!("the limits are {MAX_WAYS} ways and {MAX_LINES} lines"));
        }
        Ok(Self { sets, ways, line_bytes })
    }
}

impl fmt::Display for CacheShape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}x{}", self.sets, self.ways, self.line_bytes)
    }
}

/// What a simulated cache did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CacheCounts {
    /// The cache.
    #[serde(flatten)]
    pub shape: CacheShape,
    /// Look-ups that found their line.
    pub hits: u64,
    /// Look-ups that did not. Loads and stores both bring the line in.
    pub misses: u64,
    /// Misses in a full set.
    pub evictions: u64,
}

/// It knows lines by their numbers.
pub(crate) struct Cache {
    pub(crate) shape: CacheShape,
    /// Each set's lines, the most recent first, and how many of them there are.
    lines: Vec<u64>,
    held: Vec<u32>,
    /// The last line used in each group of sets, close together. The bits of `group_mask` pick a line's group.
    latest: [u64; 1 << u8::BITS],
    group_mask: u8,
}

impl Cache {
    pub(crate) fn new(shape: CacheShape) -> Self {
        let CacheShape { sets, ways, .. } = shape;
        let (lines, held) = (vec![0; (sets * ways) as usize], vec![0; sets as usize]);
        Self { shape, lines, held, latest: [u64::MAX; _], group_mask: ((1u64 << sets.trailing_zeros()) - 1) as u8 }
    }

    /// A TLB for small pages, and one for huge pages.
    pub(crate) fn tlbs() -> [Self; 2] {
        [PAGE, HUGE_PAGE].map(|line_bytes| Self::new(CacheShape { sets: TLB_SETS, ways: TLB_WAYS, line_bytes }))
    }

    /// Whether looking `line` up would hit and change nothing. Lines must be longer than a byte.
    #[inline(always)]
    pub(crate) fn is_latest(&self, line: u64) -> bool {
        self.latest[usize::from(line as u8 & self.group_mask)] == line
    }

    /// Looks `line` up, and brings it in.
    #[inline]
    pub(crate) fn misses(&mut self, line: u64) -> bool {
        let CacheShape { sets, ways, .. } = self.shape;
        self.latest[usize::from(line as u8 & self.group_mask)] = line;
        // Division would take most of the time.
        let index = (if sets & (sets - 1) == 0 { line & (sets - 1) } else { line % sets }) as usize;
        let (set, held) = (&mut self.lines[index * ways as usize..][..ways as usize], &mut self.held[index]);
        let mut displaced = line;
        for way in &mut set[..*held as usize] {
            displaced = std::mem::replace(way, displaced);
            if displaced == line {
                return false;
            }
        }
        if let Some(free) = set.get_mut(*held as usize) {
            (*free, *held) = (displaced, *held + 1);
        }
        true
    }

    pub(crate) fn lines_held(&self) -> u64 {
        self.held.iter().copied().map(u64::from).sum()
    }
}

/// The misses of a simulated TLB on the guest's addresses, with small pages and with huge ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct TlbMisses {
    /// The entries of the TLB.
    pub entries: u64,
    /// Its associativity.
    pub ways: u64,
    /// The accesses. One that lies in two pages may miss twice.
    pub lookups: u64,
    /// Misses if every page has 4 KiB.
    pub misses_4k: u64,
    /// Misses if every page has 2 MiB.
    pub misses_2m: u64,
    /// Whether the look-ups reached the end of the trace.
    pub whole_trace: bool,
}

impl TlbMisses {
    pub(crate) fn of(lookups: u64, [misses_4k, misses_2m]: [u64; 2], whole_trace: bool) -> Self {
        Self { entries: TLB_SETS * TLB_WAYS, ways: TLB_WAYS, lookups, misses_4k, misses_2m, whole_trace }
    }
}

/// Runs the next accesses of a trace, `most_lookups` at most, through a simulated TLB, in constant memory.
pub fn simulate_tlb(reader: &mut Reader, most_lookups: u64) -> Result<TlbMisses> {
    let (mut tlbs, mut misses, mut lookups, mut whole_trace) = (Cache::tlbs(), [0; 2], 0, true);
    while reader.next_batch(|access| {
        whole_trace = lookups < most_lookups;
        if !whole_trace {
            return ControlFlow::Break(());
        }
        lookups += 1;
        for address in [access.address, access.address + (u64::from(access.width) - 1)] {
            for ((tlb, misses), page) in tlbs.iter_mut().zip(&mut misses).zip([address / PAGE, address / HUGE_PAGE]) {
                *misses += u64::from(!tlb.is_latest(page) && tlb.misses(page));
            }
        }
        ControlFlow::Continue(())
    })? {}
    Ok(TlbMisses::of(lookups, misses, whole_trace && !reader.is_cut_off()))
}
