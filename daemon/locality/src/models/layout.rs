//! What lies where in the address space, as mappings and heap blocks come and go.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

/// The number under which `names` knows a mapping, a stack or some heap blocks.
pub(crate) type Owner = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ObjectKey {
    Owned(Owner),
    /// A binary's number, and that of a symbol or a section of it.
    Part(u32, u32),
    /// What has no name in the huge page of this number.
    Unknown(u64),
}

/// A binary as it was loaded.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) binary: u32,
    /// What is added to the binary's own addresses.
    pub(crate) bias: u64,
    pub(crate) parts: Arc<RangeMap<u64, u32>>,
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Self) -> bool {
        (self.binary, self.bias) == (other.binary, other.bias)
    }
}

impl Eq for Loaded {}

/// Something that happens to a range of addresses, which is not empty.
pub(crate) enum Change {
    Map(Range<u64>, Owner),
    Unmap(Range<u64>),
    Load(Range<u64>, Loaded),
    Allocate(Range<u64>, Owner),
    Free(Range<u64>),
}

/// Heap blocks lie over binaries, and those over mappings.
#[derive(Default)]
pub(crate) struct Layout {
    mappings: RangeMap<u64, Owner>,
    binaries: RangeMap<u64, Loaded>,
    blocks: RangeMap<u64, Owner>,
    /// By owner: its bytes now, and their most.
    sizes: Vec<(u64, u64)>,
}

impl Layout {
    /// Gives the range that it affects.
    pub(super) fn apply(&mut self, change: &Change) -> Range<u64> {
        let (Change::Map(range, _)
        | Change::Unmap(range)
        | Change::Load(range, _)
        | Change::Allocate(range, _)
        | Change::Free(range)) = change;
        match change {
            Change::Map(_, owner) => give(&mut self.mappings, &mut self.sizes, range, Some(*owner)),
            Change::Allocate(_, owner) => give(&mut self.blocks, &mut self.sizes, range, Some(*owner)),
            Change::Free(_) => give(&mut self.blocks, &mut self.sizes, range, None),
            Change::Load(_, loaded) => self.binaries.insert(range.clone(), loaded.clone()),
            Change::Unmap(_) => {
                give(&mut self.mappings, &mut self.sizes, range, None);
                give(&mut self.blocks, &mut self.sizes, range, None);
                self.binaries.remove(range.clone());
            }
        }
        range.clone()
    }

    pub(crate) fn most_bytes(&self, owner: Owner) -> u64 {
        self.sizes.get(owner as usize).map_or(0, |size| size.1)
    }

    /// What lies in `range`, cut to it. A later one lies over an earlier one.
    pub(super) fn within(&self, range: &Range<u64>) -> Vec<(Range<u64>, ObjectKey)> {
        let owned = |(at, &owner)| (overlap(at, range), ObjectKey::Owned(owner));
        let mut found: Vec<_> = self.mappings.overlapping(range).map(owned).collect();
        for (at, &Loaded { binary, bias, ref parts }) in self.binaries.overlapping(range) {
            let own = shifted(&overlap(at, range), bias.wrapping_neg());
            let part = |(at, &part)| (shifted(&overlap(at, &own), bias), ObjectKey::Part(binary, part));
            found.extend(parts.overlapping(&own).map(part));
        }
        found.extend(self.blocks.overlapping(range).map(owned));
        found
    }
}

fn give(layer: &mut RangeMap<u64, Owner>, sizes: &mut Vec<(u64, u64)>, range: &Range<u64>, owner: Option<Owner>) {
    for (at, &former) in layer.overlapping(range) {
        let lost = overlap(at, range);
        sizes[former as usize].0 -= lost.end - lost.start;
    }
    let Some(owner) = owner else { return layer.remove(range.clone()) };
    layer.insert(range.clone(), owner);
    sizes.resize(sizes.len().max(owner as usize + 1), (0, 0));
    let (now, most) = &mut sizes[owner as usize];
    *now += range.end - range.start;
    *most = (*most).max(*now);
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn shifted(range: &Range<u64>, by: u64) -> Range<u64> {
    range.start.wrapping_add(by)..range.end.wrapping_add(by)
}
