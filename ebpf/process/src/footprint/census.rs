//! Puts every resident byte of some processes in one part.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;

use faultline_account::footprint::{Heap, Owner, Padding, ProcessFootprint, Unknown};
use faultline_account::{Footprint, Mapping, MappingPurpose};
use faultline_host::huge_page_size;
use faultline_host::smaps::{self, Area};

use super::contents::{self, AreaPadding, overlaps};
use super::glibc::{Heaps, Tally};
use super::mappings::{MappingList, describe};
use super::memory::{Files, Live};
use super::{Causes, Depth, Member, Progress, Reader, owner, smaller_sizes};
use crate::tasks::{self, task_folder};

/// How many pages are read to estimate the padding: to within about 3% of the huge pages, and to within 0.4%.
const PADDING_SAMPLES: (u64, u64) = (1 << 10, 1 << 16);
/// How many sizes of block are given.
const MOST_BLOCK_SIZES: usize = 8;

pub(super) fn take(
    members: &[Member],
    depth: Depth,
    causes: &mut Causes,
    reader: &Reader,
    progress: &Progress,
) -> Footprint {
    causes.refresh();
    let mut census = Census { members, depth, causes, progress, sums: Sums::default() };
    let total = members.iter().map(Member::anonymous_bytes).sum();
    for member in members {
        progress.begin_process(member.anonymous_bytes(), total);
        if reader
            .during(member.pid, member.tid, || census.add(member))
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            census.sums.footprint.unread_processes += 1;
        }
    }
    census.sums.finish()
}

struct Census<'a> {
    members: &'a [Member],
    depth: Depth,
    causes: &'a mut Causes,
    progress: &'a Progress,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    /// Until the end, `other_anonymous` includes the heaps.
    footprint: Footprint,
    mappings: MappingList,
    heaps: Heaps,
    /// Why the padding of some process is not known.
    padding_unknown: Option<Unknown>,
    padding: BTreeMap<(MappingPurpose, Option<String>, bool), (u64, u64)>,
    /// The most that any one process maps of each hugetlb file's shared pages, for which the kernel keeps no PSS.
    shared_hugetlb: HashMap<(u64, u64), u64>,
    owner_of_program: HashMap<Option<PathBuf>, Option<String>>,
    owners: BTreeMap<String, u64>,
}

impl Census<'_> {
    fn add(&mut self, member: &Member) -> io::Result<()> {
        let (task, divides_shared) = (task_folder(member.pid, member.tid), self.members.len() > 1);
        let files = if self.depth == Depth::Mappings { Err(Unknown::Skipped) } else { Files::open(&task) };
        let areas = smaps::read(task.join("smaps"))?;
        // The list just ends if the process does.
        let before_bytes = anonymous_now(member).filter(|_| !areas.is_empty()).ok_or(io::ErrorKind::NotFound)?;
        let mut mappings = self.describe(member, &areas, divides_shared);
        let program = std::fs::read_link(task.join("exe")).ok();
        let deadline_ns = if let Depth::Light { deadline_ns } = self.depth { Some(deadline_ns) } else { None };
        let memory = files.as_ref().map_err(|why| *why).map(|files| Live {
            files,
            areas: &areas,
            divides_shared,
            progress: self.progress,
            deadline_ns: Cell::new(deadline_ns),
        });
        let memory = memory.as_ref().map_err(|why| *why);
        let heaps = memory.and_then(|memory| contents::heaps(memory, program.as_deref()));
        let mut heaps = checked(heaps, member, before_bytes);
        let padding = self.padding(memory, &areas, &heaps.tally);

        let other_before = self.sums.footprint.parts.other_anonymous;
        self.sums.add_parts(&areas, &mut mappings, &mut heaps.tally, padding, divides_shared);
        let anonymous_bytes = self.sums.footprint.parts.other_anonymous - other_before;
        // The heap may have grown since smaps was read.
        heaps.tally.freed = heaps.tally.freed.min(anonymous_bytes as f64);
        heaps.tally.returnable = heaps.tally.returnable.min(heaps.tally.freed);
        heaps.tally.in_use = heaps.tally.in_use.min(anonymous_bytes as f64 - heaps.tally.freed);
        if self.depth == Depth::Full {
            let owner =
                self.sums.owner_of_program.entry(program).or_insert_with(|| owner::of(&areas, &task.join("exe")));
            let bytes = anonymous_bytes.saturating_sub((heaps.tally.in_use + heaps.tally.freed) as u64);
            owner.iter().for_each(|owner| *self.sums.owners.entry(owner.clone()).or_default() += bytes);
        }

        let sum = |part: fn(&Area) -> u64| areas.iter().map(part).sum::<u64>();
        let (resident_bytes, private_bytes) =
            (sum(|area| area.resident + area.hugetlb()), sum(|area| area.private + area.private_hugetlb));
        let process = ProcessFootprint {
            pid: member.pid,
            parent_pid: member.status.ppid.cast_unsigned(),
            name: member.status.name.clone(),
            resident_bytes,
            private_bytes,
            shared_bytes: resident_bytes.saturating_sub(private_bytes),
            proportional_bytes: mappings.iter().map(|mapping| mapping.resident_bytes).sum(),
            copied_bytes: memory.ok().and_then(|memory| self.copied_bytes(member, memory)),
            heap_freed_bytes: if_known(&heaps, heaps.tally.freed),
            page_table_bytes: member.status.vmpte.unwrap_or(0) << 10,
            swapped_bytes: if divides_shared {
                sum(|area| area.proportional_swapped)
            } else {
                sum(|area| area.swapped)
            },
        };
        self.sums.footprint.processes.push(process);
        self.sums.add_heaps(heaps);
        areas.iter().zip(mappings).for_each(|(area, mapping)| self.sums.mappings.add(area, mapping));
        Ok(())
    }

    fn describe(&mut self, member: &Member, areas: &[Area], divides_shared: bool) -> Vec<Mapping> {
        let below = std::iter::once(None).chain(areas.iter().map(Some));
        let mut pooled = HashMap::<_, u64>::new();
        let described = areas.iter().zip(below).map(|(area, below)| {
            let mut mapping = describe(area, below, member.pid, divides_shared);
            if area.shared_hugetlb > 0 {
                let (own, most) =
                    (pooled.entry(area.file).or_default(), self.sums.shared_hugetlb.entry(area.file).or_default());
                *own += area.shared_hugetlb;
                let counted_before = area.shared_hugetlb - own.saturating_sub(*most);
                *most = (*own).max(*most);
                mapping.resident_bytes -= counted_before;
                mapping.huge_bytes -= counted_before;
            }
            if mapping.resident_bytes >= huge_page_size() as u64 {
                mapping.smaller_huge_bytes =
                    self.causes.smaller_sizes.then(|| smaller_sizes::estimate(&mapping)).flatten();
                mapping.why_small_pages = self.causes.of(&mapping, area, member.status.thp_enabled == Some(false));
            }
            mapping
        });
        described.collect()
    }

    fn padding(
        &self,
        memory: Result<&Live, Unknown>,
        areas: &[Area],
        heap: &Tally,
    ) -> Result<Vec<AreaPadding>, Unknown> {
        if areas.iter().all(|area| area.anonymous_huge == 0) {
            return Ok(Vec::new());
        }
        let samples = if self.depth == Depth::Full { PADDING_SAMPLES.1 } else { PADDING_SAMPLES.0 };
        // The number of samples bounds the cost.
        memory?.deadline_ns.set(None);
        contents::padding(memory?, heap, (samples / self.members.len() as u64).max(64))
    }

    /// A child that was forked, and has not called exec, has its stack where its parent has.
    fn copied_bytes(&self, member: &Member, memory: &Live) -> Option<u64> {
        let parent = self
            .members
            .iter()
            .find(|parent| self.depth == Depth::Full && parent.pid.cast_signed() == member.status.ppid)?;
        let stack = |member: &Member| tasks::process_stat(member.pid).map(|stat| (stat.startstack, stat.startcode));
        let files =
            (stack(parent)? == stack(member)?).then(|| Files::open(&task_folder(parent.pid, parent.tid)))?.ok()?;
        let written = memory.areas.iter().filter(|area| area.anonymous > 0 && area.private > 0);
        written.map(|area| memory.copied_from(&files, area).ok()).sum()
    }
}

fn anonymous_now(member: &Member) -> Option<u64> {
    Some(tasks::status(member.tid).ok()?.rssanon? << 10)
}

/// Makes every failure an unknown arena, and gives up on a process that has shrunk from `before_bytes` under the walk.
fn checked(heaps: Result<Option<Heaps>, Unknown>, member: &Member, before_bytes: u64) -> Heaps {
    let has_shrunk = || anonymous_now(member).is_some_and(|bytes| bytes + (1 << 20) < before_bytes - before_bytes / 20);
    let mut heaps = match heaps {
        Ok(Some(_)) if has_shrunk() => Heaps { unknown: vec![(before_bytes, Unknown::Changing)], ..Heaps::default() },
        Ok(heaps) => heaps.unwrap_or_default(),
        Err(why) => Heaps { unknown: vec![(before_bytes, why)], ..Heaps::default() },
    };
    for (bytes, why) in &mut heaps.unknown {
        *bytes = before_bytes.min(*bytes);
        // A header in swap reads as zeros.
        if *why == Unknown::Damaged && member.status.vmswap > Some(0) {
            *why = Unknown::Swapped;
        }
    }
    heaps
}

/// A figure of the arenas that are known, if the others could change it by no more than 2%.
fn if_known(heaps: &Heaps, bytes: f64) -> Option<u64> {
    let unknown_bytes: u64 = heaps.unknown.iter().map(|(bytes, _)| bytes).sum();
    (heaps.arenas > 0 && unknown_bytes as f64 <= bytes / 50.0).then_some(bytes as u64)
}

impl Sums {
    /// Adds one process's mappings to the parts, and takes its padding out of them and out of `heap`.
    fn add_parts(
        &mut self,
        areas: &[Area],
        mappings: &mut [Mapping],
        heap: &mut Tally,
        padding: Result<Vec<AreaPadding>, Unknown>,
        divides_shared: bool,
    ) {
        for (area, mapping) in areas.iter().zip(&mut *mappings) {
            if mapping.purpose == MappingPurpose::Stack && overlaps(&heap.ranges, &area.range) {
                mapping.purpose = MappingPurpose::Anonymous;
            }
            mapping.padding_bytes = padding.is_ok().then_some(0);
        }
        self.padding_unknown = self.padding_unknown.or(padding.as_ref().err().copied());
        for AreaPadding { index, bytes, in_heap_bytes } in
            padding.into_iter().flatten().filter(|padding| padding.bytes > 0)
        {
            let (area, mapping) = (&areas[index], &mut mappings[index]);
            let bytes = bytes.min(anonymous_share(area, mapping, divides_shared));
            mapping.padding_bytes = Some(bytes);
            heap.in_use = (heap.in_use - in_heap_bytes as f64).max(0.0);
            let purpose = if in_heap_bytes > bytes / 2 { MappingPurpose::Heap } else { mapping.purpose };
            let (count, sum) = self.padding.entry((purpose, mapping.name.clone(), area.has("hg"))).or_default();
            (*count, *sum) = (*count + 1, *sum + bytes);
        }
        let Footprint { parts, lazy_free_bytes, .. } = &mut self.footprint;
        for (area, mapping) in areas.iter().zip(&*mappings) {
            let anonymous = anonymous_share(area, mapping, divides_shared);
            let is_stack = mapping.purpose == MappingPurpose::Stack;
            *(if is_stack { &mut parts.stacks } else { &mut parts.other_anonymous }) +=
                anonymous - mapping.padding_bytes.unwrap_or(0);
            let is_file = mapping.purpose == MappingPurpose::File;
            *(if is_file { &mut parts.files } else { &mut parts.shared }) += mapping.resident_bytes - anonymous;
            *lazy_free_bytes += area.lazy_free.min(mapping.resident_bytes);
        }
    }

    fn add_heaps(&mut self, heaps: Heaps) {
        self.heaps.tally.add(Tally { ranges: Vec::new(), gaps: Vec::new(), ..heaps.tally });
        self.heaps.arenas += heaps.arenas;
        self.heaps.is_estimate |= heaps.is_estimate;
        self.heaps.unknown.extend(heaps.unknown);
        self.heaps.mapped_unknown = self.heaps.mapped_unknown.or(heaps.mapped_unknown);
    }

    fn finish(self) -> Footprint {
        let Self { mut footprint, heaps, .. } = self;
        let Footprint { parts, processes, .. } = &mut footprint;
        let tally = &heaps.tally;
        parts.heap_freed = if_known(&heaps, tally.freed);
        parts.heap_in_use = if_known(&heaps, tally.in_use).filter(|_| heaps.mapped_unknown.is_none());
        let padding_bytes = self.padding.values().map(|(_, bytes)| bytes).sum();
        parts.huge_padding = self.padding_unknown.is_none().then_some(padding_bytes);
        parts.other_anonymous += padding_bytes;
        let told_apart: u64 = [parts.heap_in_use, parts.heap_freed, parts.huge_padding].into_iter().flatten().sum();
        parts.other_anonymous -= told_apart.min(parts.other_anonymous);
        processes.sort_by_key(|process| Reverse(process.proportional_bytes));

        let largest_unknown = heaps
            .unknown
            .iter()
            .max_by_key(|(bytes, _)| *bytes)
            .filter(|_| parts.heap_freed.and(parts.heap_in_use).is_none());
        let padding = self.padding.into_iter().map(|((purpose, name, is_advised), (mappings, padding_bytes))| {
            Padding { purpose, name, is_advised, mappings, padding_bytes }
        });
        let blocks = tally.blocks.iter().copied().filter(|blocks| blocks.count > 0);
        let mut blocks = largest_first(blocks, |blocks| blocks.resident_bytes);
        blocks.truncate(MOST_BLOCK_SIZES);
        let mappings = self.mappings.summarize();
        Footprint {
            resident_bytes: processes.iter().map(|process| process.proportional_bytes).sum(),
            returnable_bytes: parts.heap_freed.map(|_| tally.returnable as u64),
            huge_bytes: mappings
                .iter()
                .map(|mapping| mapping.huge_bytes + mapping.smaller_huge_bytes.unwrap_or(0))
                .sum(),
            page_table_bytes: processes.iter().map(|process| process.page_table_bytes).sum(),
            swapped_bytes: processes.iter().map(|process| process.swapped_bytes).sum(),
            heap: (heaps.arenas > 0).then(|| Heap {
                arenas: heaps.arenas,
                freed_bytes: tally.freed as u64,
                returnable_bytes: tally.returnable as u64,
                is_estimate: heaps.is_estimate,
                unknown_arenas: heaps.unknown.len() as u64,
                unknown_bytes: heaps.unknown.iter().map(|(bytes, _)| bytes).sum(),
                blocks,
            }),
            padding: largest_first(padding, |padding| padding.padding_bytes),
            why_unknown: largest_unknown.map(|(_, why)| *why).or(heaps.mapped_unknown).or(self.padding_unknown),
            owners: largest_first(self.owners.into_iter().map(|(name, bytes)| Owner { name, bytes }), |owner| {
                owner.bytes
            }),
            mappings,
            ..footprint
        }
    }
}

/// What of a mapping's resident bytes is private to a process or to its forks, and belongs to no file.
fn anonymous_share(area: &Area, mapping: &Mapping, divides_shared: bool) -> u64 {
    match mapping.purpose {
        MappingPurpose::Heap | MappingPurpose::Stack | MappingPurpose::Anonymous => mapping.resident_bytes,
        MappingPurpose::Hugetlb if !area.has("ms") => mapping.resident_bytes,
        _ if !divides_shared => area.anonymous.min(mapping.resident_bytes),
        _ => {
            let own = area.anonymous.min(area.private_dirty);
            let share = area.proportional.saturating_sub(area.private) as f64
                / area.resident.saturating_sub(area.private).max(1) as f64;
            mapping.resident_bytes.min(own + ((area.anonymous - own) as f64 * share) as u64)
        }
    }
}

fn largest_first<T>(items: impl Iterator<Item = T>, bytes: fn(&T) -> u64) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_by_key(|item| Reverse(bytes(item)));
    items
}
