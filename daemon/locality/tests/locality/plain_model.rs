//! The planned, batched and threaded pass against a plain model that takes one record at a time.

use std::collections::{BTreeMap, BTreeSet};

use faultline_locality::{Caches, Costs, Inspection, Options, Segment, inspect};
use faultline_trace::packed::{Kind, Note, NoteKind, Record};
use faultline_trace::{ReadOptions, Writer};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, Strategy, any, prop_assert_eq, proptest};
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::open;

/// The stack covers a part of two pages. It comes with this record of the trace, and goes with that one.
const STACK: std::ops::Range<u64> = 0x10_0f10..0x10_1080;
const STACK_LIFE: std::ops::Range<usize> = 50..400;

struct Lru {
    sets: u64,
    ways: usize,
    lines: BTreeMap<u64, Vec<u64>>,
}

impl Lru {
    fn misses(&mut self, line: u64) -> u64 {
        let set = self.lines.entry(line % self.sets).or_default();
        let is_miss = !set.contains(&line);
        set.retain(|&other| other != line);
        set.insert(0, line);
        set.truncate(self.ways);
        is_miss.into()
    }
}

/// The costs of each instruction, and of the stack. Lines have 32 bytes, and 64 in the last level.
fn plain(records: &[Record], skips_fetches: bool) -> (BTreeMap<Option<u64>, Costs>, Costs) {
    let lru = |(sets, ways)| Lru { sets, ways, lines: BTreeMap::new() };
    let [mut code, mut data, mut last, mut small, mut huge] = [(4, 2), (4, 2), (6, 4), (128, 12), (128, 12)].map(lru);
    let (mut pages, mut instruction, mut sums, mut stack) = (BTreeSet::new(), None, BTreeMap::new(), Costs::default());
    for (index, record) in records.iter().enumerate() {
        let is_fetch = record.kind == Kind::Fetch;
        instruction = if is_fetch { Some(record.address) } else { instruction };
        let bytes = (record.address..record.address + record.size).filter(|_| !(is_fetch && skips_fetches));
        for address in bytes.filter(|&address| address == record.address || address % 32 == 0) {
            let l1_misses = if is_fetch { &mut code } else { &mut data }.misses(address / 32);
            let costs = Costs {
                accesses: if address == record.address { record.pieces().count() as u64 } else { 0 },
                first_touches: pages.insert(address >> 12).into(),
                l1_misses,
                fetch_l1_misses: if is_fetch { l1_misses } else { 0 },
                last_level_misses: if l1_misses > 0 { last.misses(address / 64) } else { 0 },
                tlb_misses_4k: small.misses(address >> 12),
                tlb_misses_2m: huge.misses(address >> 21),
            };
            *sums.entry(instruction).or_default() += costs;
            if STACK.contains(&address) && STACK_LIFE.contains(&index) {
                stack += costs;
            }
        }
    }
    (sums, stack)
}

/// Loops over a few blocks, whose code and data crowd into few sets and lie across lines and pages.
fn records() -> impl Strategy<Value = Vec<Record>> {
    let data = (select(&[Kind::Load, Kind::Store][..]), select(&[0u64, 1, 3, 4, 8, 8, 8, 8, 40, 300][..]));
    let accesses = select(&[0, 0, 0, 1, 1, 2, 6][..]).prop_flat_map(move |count: usize| vec(data.clone(), count));
    let block = (0..30u64, 0xfc0..0x1000u64, vec((1..12u64, accesses), 1..9));
    (vec(block, 1..12), vec(any::<(u8, u64)>(), 30..150)).prop_map(|(blocks, runs)| {
        let mut records = Vec::new();
        for (choice, mut random) in runs {
            let (page, offset, instructions) = &blocks[usize::from(choice) % blocks.len()];
            let mut address = 0x20_0000 + (page << 19) + offset;
            for (size, accesses) in instructions {
                records.push(Record { kind: Kind::Fetch, address, size: *size });
                address += size;
                for &(kind, size) in accesses {
                    random = random.rotate_left(13);
                    let base = 0x10_0000
                        + [0, 0, ((random >> 20) % 20) << 19, ((random >> 20) % 20) << 28][(random >> 40) as usize % 4];
                    records.push(Record { kind, address: base + 0xf00 + random % 0x200, size });
                }
            }
        }
        records
    })
}

fn packed(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    for (index, &Record { kind, address, size }) in records.iter().enumerate() {
        if index == STACK_LIFE.start || index == STACK_LIFE.end {
            let kind = if index == STACK_LIFE.start { NoteKind::Stack } else { NoteKind::Unmapped };
            writer.note(Note { kind, range: STACK, ..Note::default() }).unwrap();
            // A seek can then pass the note by.
            writer.flush().unwrap();
        }
        match kind {
            Kind::Fetch => writer.fetch(address, size).unwrap(),
            Kind::Load => writer.load(address, size).unwrap(),
            Kind::Store => writer.store(address, &vec![0; size as usize]).unwrap(),
        }
    }
    writer.finish().unwrap();
    bytes
}

fn lackey(records: &[Record]) -> String {
    records
        .iter()
        .map(|it| format!("{} {:x},{}\n", ["I ", " L", " S"][it.kind as usize], it.address, it.size))
        .collect()
}

fn cut(record: Record) -> impl Iterator<Item = Record> {
    record.pieces().map(move |(address, width)| Record { address, size: width.into(), ..record })
}

fn pages(access: &Record, bytes: u64) -> std::ops::Range<u64> {
    access.address / bytes..(access.address + access.size).div_ceil(bytes)
}

fn segment(accesses: &[Record], bytes: u64) -> Segment {
    let distinct = |is_wanted: fn(Kind) -> bool| {
        let wanted = accesses.iter().filter(|access| is_wanted(access.kind));
        wanted.flat_map(|access| pages(access, bytes)).collect::<BTreeSet<_>>().len() as u64
    };
    let (pages_read, pages_dirtied) = (distinct(|kind| kind != Kind::Store), distinct(|kind| kind == Kind::Store));
    Segment { accesses: accesses.len() as u64, pages: distinct(|_| true), pages_read, pages_dirtied }
}

fn options() -> Options {
    let caches = Caches { l1: "4x2x32".parse().unwrap(), last_level: "6x4x64".parse().unwrap() };
    Options {
        caches,
        with_sequence: true,
        lab_cache: "3x2x24".parse().ok(),
        page_sizes: vec![16, 8192],
        ..Options::default()
    }
}

fn inspected(bytes: &[u8], options: &Options, skip_fetches: bool) -> Inspection {
    inspect(&mut open(bytes, &ReadOptions { skip_fetches, ..ReadOptions::default() }), options, &mut |_| {}).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn misses_are_those_of_a_plain_model(records in records(), is_alone: bool, with_sequence: bool, skips_fetches in weighted(0.2)) {
        let found = inspected(&packed(&records), &Options { is_alone, with_sequence, page_sizes: vec![], ..options() }, skips_fetches);
        let (by_instruction, stack) = plain(&records, skips_fetches);
        let mut total = Costs::default();
        by_instruction.values().for_each(|&costs| total += costs);
        prop_assert_eq!((found.total, found.accesses, found.pages), (total, total.accesses, total.first_touches));
        prop_assert_eq!(found.timeline.last(), Some(&total));
        prop_assert_eq!(found.instructions.len(), by_instruction.len().min(20));
        for row in &found.instructions {
            prop_assert_eq!(row.costs, by_instruction[&row.at.address]);
        }
        let on_stack = found.objects.iter().find(|object| object.name == "stack");
        prop_assert_eq!(on_stack.map(|object| object.costs).unwrap_or_default(), stack);
    }

    #[test]
    fn blocks_give_what_single_records_do(records in records(), skip in 0..900u64, take in 1..9000u64, segment in 1..600u64, skips_fetches: bool) {
        let options = Options { skip, take: Some(take), segment: segment.try_into().ok(), ..options() };
        let [blocks, single] = [packed(&records), lackey(&records).into()].map(|bytes| inspected(&bytes, &options, skips_fetches));
        prop_assert_eq!((blocks.records, &blocks.widths, blocks.total, blocks.cache), (single.records, &single.widths, single.total, single.cache));
        prop_assert_eq!((&blocks.sequence, &blocks.page_sizes), (&single.sequence, &single.page_sizes));
    }

    #[test]
    fn pages_of_each_size_are_those_of_a_plain_count(records in records(), skip in 0..900usize, length in 1..600usize) {
        let options = Options { skip: skip as u64, segment: (length as u64).try_into().ok(), ..options() };
        let accesses: Vec<Record> = records.iter().copied().flat_map(cut).skip(skip).collect();
        for size in inspected(&packed(&records), &options, false).page_sizes {
            let segments: Vec<_> = accesses.chunks(length).map(|part| segment(part, size.bytes)).collect();
            prop_assert_eq!(&size.segments, &segments);
            let whole = segment(&accesses, size.bytes);
            prop_assert_eq!((size.pages, size.pages_written), (whole.pages, whole.pages_dirtied));
            prop_assert_eq!(size.wasted_bytes, size.pages * size.bytes - segment(&accesses, 1).pages);
            for tlb in &size.software_tlb {
                let mut tags = vec![u64::MAX; tlb.entries as usize];
                let is_miss = |&page: &u64| std::mem::replace(&mut tags[(page % tlb.entries) as usize], page) != page;
                prop_assert_eq!(tlb.misses, accesses.iter().flat_map(|it| pages(it, size.bytes)).filter(is_miss).count() as u64);
            }
        }
    }
}
