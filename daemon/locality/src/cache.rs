//! A set-associative cache with least-recently-used replacement, and a TLB as one of those.

use std::fmt;
use std::ops::ControlFlow;
use std::str::FromStr;

use faultline_trace::{Reader, Result};
use serde::{Deserialize, Serialize};

const MAX_LINES: u64 = 1 << 24;
const MAX_WAYS: u64 = 1 << 16;

/// The geometry of a cache, written `SETSxWAYSxBYTES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CacheShape {
    sets: u64,
    ways: u64,
    line_bytes: u64,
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

pub(super) struct Cache {
    /// Each set's lines, the most recent first.
    lines: Vec<u64>,
    /// How many lines each set holds.
    held: Vec<u32>,
    pub(super) counts: CacheCounts,
}

impl Cache {
    pub(super) fn new(shape: CacheShape) -> Self {
        let (lines, held) = (vec![0; (shape.sets * shape.ways) as usize], vec![0; shape.sets as usize]);
        Self { lines, held, counts: CacheCounts { shape, hits: 0, misses: 0, evictions: 0 } }
    }

    #[inline]
    pub(super) fn look_up(&mut self, address: u64) {
        let CacheShape { sets, ways, line_bytes } = self.counts.shape;
        // Division would take most of the time, and nearly every cache is made of powers of two.
        let line =
            if line_bytes.is_power_of_two() { address >> line_bytes.trailing_zeros() } else { address / line_bytes };
        let index = (if sets.is_power_of_two() { line & (sets - 1) } else { line % sets }) as usize;
        let (set, held) = (&mut self.lines[index * ways as usize..][..ways as usize], &mut self.held[index]);
        let mut displaced = line;
        for way in &mut set[..*held as usize] {
            displaced = std::mem::replace(way, displaced);
            if displaced == line {
                self.counts.hits += 1;
                return;
            }
        }
        self.counts.misses += 1;
        match set.get_mut(*held as usize) {
            Some(free) => (*free, *held) = (displaced, *held + 1),
            None => self.counts.evictions += 1,
        }
    }
}

/// The misses of a simulated TLB on the guest's addresses, with small pages and with huge ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlbMisses {
    /// The entries of the TLB.
    pub entries: u64,
    /// Its associativity.
    pub ways: u64,
    /// One for each access, by its first byte.
    pub lookups: u64,
    /// Misses if every page has 4 KiB.
    pub misses_4k: u64,
    /// Misses if every page has 2 MiB.
    pub misses_2m: u64,
    /// Whether the look-ups reached the end of the trace.
    pub whole_trace: bool,
}

/// A TLB the size of a server core's second level, once for each page size.
pub(super) struct Tlb([Cache; 2]);

impl Tlb {
    const SETS: u64 = 128;
    const WAYS: u64 = 12;

    pub(super) fn new() -> Self {
        Self(
            [4 << 10, 2 << 20]
                .map(|line_bytes| Cache::new(CacheShape { sets: Self::SETS, ways: Self::WAYS, line_bytes })),
        )
    }

    #[inline]
    pub(super) fn look_up(&mut self, address: u64) {
        self.0.iter_mut().for_each(|cache| cache.look_up(address));
    }

    pub(super) fn misses(&self, whole_trace: bool) -> TlbMisses {
        let [small, huge] = self.0.each_ref().map(|cache| cache.counts);
        let (entries, lookups) = (Self::SETS * Self::WAYS, small.hits + small.misses);
        TlbMisses { entries, ways: Self::WAYS, lookups, misses_4k: small.misses, misses_2m: huge.misses, whole_trace }
    }
}

/// Runs the next accesses of a trace, `most_lookups` at most, through a simulated TLB, in constant memory.
pub fn simulate_tlb(reader: &mut Reader, most_lookups: u64) -> Result<TlbMisses> {
    let (mut tlb, mut left, mut whole_trace) = (Tlb::new(), most_lookups, true);
    while reader.next_batch(|access| {
        whole_trace = left > 0;
        if !whole_trace {
            return ControlFlow::Break(());
        }
        left -= 1;
        tlb.look_up(access.address);
        ControlFlow::Continue(())
    })? {}
    Ok(tlb.misses(whole_trace && !reader.is_cut_off()))
}
