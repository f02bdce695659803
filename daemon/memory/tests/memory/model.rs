use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use faultline_memory::{Error, Hasher, Mapper, Memory, Operation, Options, RestoreMode, Rights, Snapshot};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::{PAGE, bounded, noise, saved};

const LAST_PAGE: u64 = u64::MAX / PAGE;

#[derive(Clone, Debug)]
enum Call {
    Load(u64, usize),
    Fetch(u64, usize),
    /// This many stores, each a little further on.
    Store(u64, usize, u64, u64),
    Read(u64, usize),
    /// Noise from the seed, or the seed's low byte over and over if that is 0 or 1.
    Write(u64, usize, u64),
    Fill(u64, usize, u8),
    /// A store to each of this many pages of this region, and of the next so many in turn.
    Spread(u64, u64, u64),
    /// Borrows the page, and sets this byte of it.
    Lend(u64, u8),
    /// Rights for the pages with these numbers. `None` unmaps them.
    Protect(RangeInclusive<u64>, Option<Rights>),
    Checkpoint,
    Reset,
    Track,
    TakeDirty,
    TakeRead,
    SaveAndRestore(RestoreMode),
}

/// Neighbours, pages that share a line of the TLB, and both ends of the space.
fn page() -> impl Strategy<Value = u64> {
    prop_oneof![6 => 0..12u64, 1 => 510..514u64, 1 => 280..290u64, 2 => (0..4u64).prop_map(|n| n << 12), 2 => (0..3u64).prop_map(|n| LAST_PAGE - n)]
}

/// Addresses that crowd page borders.
fn address() -> impl Strategy<Value = u64> {
    (page(), prop_oneof![0..16u64, 4080..4096u64, 0..4096u64]).prop_map(|(page, offset)| page * PAGE + offset)
}

fn pages() -> impl Strategy<Value = RangeInclusive<u64>> {
    prop_oneof![3 => page().prop_map(|page| page..=page), 1 => (page(), page()).prop_map(|(a, b)| a.min(b)..=a.max(b))]
}

fn rights() -> impl Strategy<Value = Rights> {
    let maybe = |right| select(vec![right, right, Rights::NONE]);
    (maybe(Rights::READ), maybe(Rights::WRITE), maybe(Rights::EXECUTE)).prop_map(|(r, w, x)| r | w | x)
}

fn step() -> impl Strategy<Value = Call> {
    let width = || select(vec![1, 2, 4, 8]);
    let value = || prop_oneof![0..2u64, any::<u64>()];
    let times = select(vec![1, 1, 2, 7]);
    prop_oneof![
        25 => (address(), width()).prop_map(|(at, width)| Call::Load(at, width)),
        10 => (address(), width()).prop_map(|(at, width)| Call::Fetch(at, width)),
        30 => (address(), width(), value(), times).prop_map(|(at, width, value, n)| Call::Store(at, width, value, n)),
        5 => (address(), 0..9000usize).prop_map(|(at, len)| Call::Read(at, len)),
        10 => (address(), 0..9000usize, value()).prop_map(|(at, len, seed)| Call::Write(at, len, seed)),
        3 => (address(), 0..9000usize, 0..2u8).prop_map(|(at, len, byte)| Call::Fill(at, len, byte)),
        5 => select(vec![Call::Track, Call::TakeDirty, Call::TakeDirty, Call::TakeRead, Call::TakeRead]),
        2 => (address(), any::<u8>()).prop_map(|(at, byte)| Call::Lend(at, byte)),
        5 => (pages(), prop::option::weighted(0.7, rights())).prop_map(|(pages, rights)| Call::Protect(pages, rights)),
        1 => Just(Call::Protect(0..=LAST_PAGE, Some(Rights::ALL))),
        3 => Just(Call::Checkpoint),
        5 => Just(Call::Reset),
        1 => select(vec![RestoreMode::Mmap, RestoreMode::Read, RestoreMode::Owned]).prop_map(Call::SaveAndRestore),
    ]
}

/// The errors that a guest can cause, in a form that can be compared.
#[derive(Debug, PartialEq)]
enum Refusal {
    PastEnd,
    Fault(u64, Operation, Option<Rights>),
    NoCheckpoint,
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::PastEnd { .. } => Refusal::PastEnd,
        Error::Unmapped { address, operation } => Refusal::Fault(address, operation, None),
        Error::Forbidden { address, operation, rights } => Refusal::Fault(address, operation, Some(rights)),
        Error::NoCheckpoint => Refusal::NoCheckpoint,
        other => panic!("{other}"),
    }
}

/// Whole pages in an ordered map, and every change of rights in the order of their making.
#[derive(Clone, Default)]
struct Model {
    pages: BTreeMap<u64, Vec<u8>>,
    rights: Vec<(RangeInclusive<u64>, Option<Rights>)>,
    /// The pages of the snapshot behind the memory. One that is unmapped still counts as touched.
    in_snapshot: BTreeSet<u64>,
    checkpoint: Option<Box<Model>>,
    dirty: BTreeSet<u64>,
    /// The pages that were changed and those that were read, since each were last taken.
    tracked: Option<[BTreeSet<u64>; 2]>,
}

impl Model {
    fn rights(&self, page: u64) -> Option<Rights> {
        self.rights.iter().rfind(|(pages, _)| pages.contains(&page)).map_or(Some(Rights::ALL), |(_, rights)| *rights)
    }

    /// The pieces of an access in each page: its number, where they start in it, and their length.
    fn pieces(&self, operation: Operation, mut at: u64, mut len: usize) -> Result<Vec<(u64, usize, usize)>, Refusal> {
        at.checked_add((len as u64).saturating_sub(1)).ok_or(Refusal::PastEnd)?;
        let needed = match operation {
            Operation::Load => Rights::READ,
            Operation::Store => Rights::WRITE,
            Operation::Fetch => Rights::EXECUTE,
        };
        let mut pieces = Vec::new();
        while len > 0 {
            let (rights, piece) = (self.rights(at / PAGE), len.min((PAGE - at % PAGE) as usize));
            if !rights.is_some_and(|rights| rights.contains(needed)) {
                return Err(Refusal::Fault(at, operation, rights));
            }
            pieces.push((at / PAGE, (at % PAGE) as usize, piece));
            (at, len) = (at.wrapping_add(piece as u64), len - piece);
        }
        Ok(pieces)
    }

    fn page(&self, page: u64) -> &[u8] {
        self.pages.get(&page).map_or(&[0; PAGE as usize], Vec::as_slice)
    }

    fn page_mut(&mut self, page: u64) -> &mut [u8] {
        self.dirty.insert(page);
        self.tracked.iter_mut().for_each(|[dirty, _]| _ = dirty.insert(page));
        self.pages.entry(page).or_insert_with(|| vec![0; PAGE as usize])
    }

    fn read(&mut self, operation: Operation, address: u64, len: usize) -> Result<Vec<u8>, Refusal> {
        let pieces = self.pieces(operation, address, len)?;
        self.tracked.iter_mut().for_each(|[_, read]| read.extend(pieces.iter().map(|(page, ..)| page)));
        Ok(pieces.iter().map(|&(page, start, len)| &self.page(page)[start..][..len]).collect::<Vec<_>>().concat())
    }

    fn write(&mut self, address: u64, mut bytes: &[u8]) -> Result<(), Refusal> {
        for (page, start, len) in self.pieces(Operation::Store, address, bytes.len())? {
            self.page_mut(page)[start..][..len].copy_from_slice(bytes.split_off(..len).unwrap());
        }
        Ok(())
    }

    fn protect(&mut self, pages: RangeInclusive<u64>, rights: Option<Rights>) {
        let written: Vec<u64> = self.pages.range(pages.clone()).map(|(page, _)| *page).collect();
        for page in written.into_iter().filter(|_| rights.is_none()) {
            self.page_mut(page).fill(0);
            self.pages.retain(|other, _| *other != page || self.in_snapshot.contains(other));
        }
        self.rights.push((pages, rights));
    }

    fn reset(&mut self) -> Result<(), Refusal> {
        let checkpoint = self.checkpoint.take().ok_or(Refusal::NoCheckpoint)?;
        let tracked = self.tracked.take().map(|[dirty, read]| [&dirty | &self.dirty, read]);
        *self = Self { checkpoint: Some(checkpoint.clone()), tracked, ..*checkpoint };
        Ok(())
    }

    fn take_tracked(&mut self, which: usize) -> Vec<u64> {
        self.tracked.iter_mut().flat_map(|both| std::mem::take(&mut both[which])).map(|page| page * PAGE).collect()
    }

    fn nonzero_pages(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        self.pages.clone().into_iter().filter(|(_, bytes)| *bytes != [0; PAGE as usize])
    }

    fn digest(&self) -> u64 {
        let mix = |z: u64| {
            let z = z.wrapping_add(0x9E37_79B9_7F4A_7C15);
            let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            z ^ (z >> 31)
        };
        let mut sum = 0u64;
        for (page, bytes) in &self.pages {
            let lines = bytes.as_chunks::<256>().0.iter().enumerate().filter(|(_, line)| **line != [0; 256]);
            let words = lines.flat_map(|(number, line)| (32 * number..).zip(line.as_chunks().0));
            for (index, word) in words.filter(|(_, word)| **word != [0; 8]) {
                sum = sum.wrapping_add(mix(mix(page * PAGE + 8 * index as u64) ^ u64::from_le_bytes(*word)));
            }
        }
        sum
    }
}

fn load(memory: &mut Memory, at: u64, width: usize) -> Result<Vec<u8>, Error> {
    Ok(match width {
        1 => memory.load::<u8>(at)?.to_le_bytes().to_vec(),
        2 => memory.load::<u16>(at)?.to_le_bytes().to_vec(),
        4 => memory.load::<u32>(at)?.to_le_bytes().to_vec(),
        _ => memory.load::<u64>(at)?.to_le_bytes().to_vec(),
    })
}

fn fetch(memory: &mut Memory, at: u64, width: usize) -> Result<Vec<u8>, Error> {
    Ok(match width {
        1 => memory.fetch::<u8>(at)?.to_le_bytes().to_vec(),
        2 => memory.fetch::<u16>(at)?.to_le_bytes().to_vec(),
        4 => memory.fetch::<u32>(at)?.to_le_bytes().to_vec(),
        _ => memory.fetch::<u64>(at)?.to_le_bytes().to_vec(),
    })
}

fn store(memory: &mut Memory, at: u64, width: usize, value: u64) -> Result<(), Error> {
    match width {
        1 => memory.store(at, value as u8),
        2 => memory.store(at, value as u16),
        4 => memory.store(at, value as u32),
        _ => memory.store(at, value),
    }
}

/// Does `step` in both, and compares what they say.
fn take_step(step: Call, memory: &mut Memory, model: &mut Model, options: impl Fn() -> Options) {
    match step {
        Call::Load(at, len) => assert_eq!(load(memory, at, len).map_err(refusal), model.read(Operation::Load, at, len)),
        Call::Fetch(at, len) => {
            assert_eq!(fetch(memory, at, len).map_err(refusal), model.read(Operation::Fetch, at, len));
        }
        Call::Store(first, width, value, times) => {
            for at in (0..times).map(|index| first.wrapping_add(3 * index)) {
                let expected = model.write(at, &value.to_le_bytes()[..width]);
                assert_eq!(store(memory, at, width, value).map_err(refusal), expected);
            }
        }
        Call::Read(at, len) => {
            let mut bytes = vec![0xEE; len];
            let found = memory.read(at, &mut bytes).map(|()| bytes).map_err(refusal);
            assert_eq!(found, model.read(Operation::Load, at, len));
        }
        Call::Write(at, len, seed) => {
            let bytes = if seed < 2 { vec![seed as u8; len] } else { noise(seed, len) };
            assert_eq!(memory.write(at, &bytes).map_err(refusal), model.write(at, &bytes));
        }
        Call::Fill(at, len, byte) => {
            assert_eq!(memory.fill(at, len, byte).map_err(refusal), model.write(at, &vec![byte; len]));
        }
        Call::Spread(pages, first, more) => {
            for page in (0..pages).flat_map(|page| (first..=first + more).map(move |region| 512 * region + page)) {
                let (at, value) = (page * PAGE + 8 * more, page + pages);
                assert_eq!(memory.store(at, value).map_err(refusal), model.write(at, &value.to_le_bytes()));
            }
        }
        Call::Track => {
            memory.track_pages();
            model.tracked.get_or_insert_default();
        }
        Call::TakeDirty => assert_eq!(Vec::from_iter(memory.take_dirty_pages()), model.take_tracked(0)),
        Call::TakeRead => assert_eq!(Vec::from_iter(memory.take_read_pages()), model.take_tracked(1)),
        Call::Lend(at, byte) => {
            assert_eq!(memory.page(at).unwrap(), model.page(at / PAGE));
            assert_eq!(memory.rights(at), model.rights(at / PAGE));
            let found = memory.page_mut(at).map(|page| page[(at % PAGE) as usize] = byte);
            let expected = model.rights(at / PAGE).map(|_| model.page_mut(at / PAGE)[(at % PAGE) as usize] = byte);
            assert_eq!(found.map_err(refusal), expected.ok_or(Refusal::Fault(at, Operation::Store, None)));
        }
        Call::Protect(pages, rights) => {
            let addresses = pages.start() * PAGE..=pages.end() * PAGE + (PAGE - 1);
            match rights {
                Some(rights) => memory.protect(addresses, rights).unwrap(),
                None => memory.unmap(addresses).unwrap(),
            }
            model.protect(pages, rights);
        }
        Call::Checkpoint => {
            memory.checkpoint();
            (model.checkpoint, model.dirty) = (None, BTreeSet::new());
            model.checkpoint = Some(Box::new(model.clone()));
        }
        Call::Reset => assert_eq!(memory.reset().map_err(refusal), model.reset()),
        Call::SaveAndRestore(mode) => {
            let snapshot = Snapshot::open_as(saved(memory), mode, &Mapper::default()).unwrap();
            assert_eq!(snapshot.verify().unwrap(), model.digest());
            *memory = Memory::restore(Arc::new(snapshot), options()).unwrap();
            (model.pages, model.checkpoint, model.tracked) = (model.nonzero_pages().collect(), None, None);
            model.in_snapshot = model.pages.keys().copied().filter(|_| mode != RestoreMode::Owned).collect();
        }
    }
}

/// Gives how often the number of dense regions rose, and how often it fell in a memory that went on.
fn compare_with_the_model(steps: Vec<Call>, options: impl Fn() -> Options) -> [u32; 2] {
    let most_resident = options().resident_bytes.map_or(u64::MAX, |bytes| (bytes / PAGE).max(2));
    let (mut memory, mut model) = (Memory::with_options(options()).unwrap(), Model::default());
    let [mut rises, mut falls] = [0; 2];
    for step in steps {
        let (before, goes_on) = (memory.usage().dense_regions, !matches!(step, Call::SaveAndRestore(_)));
        take_step(step, &mut memory, &mut model, &options);
        rises += u32::from(memory.usage().dense_regions > before);
        falls += u32::from(memory.usage().dense_regions < before && goes_on);
        let dirty = model.dirty.iter().filter(|_| model.checkpoint.is_some()).map(|page| page * PAGE);
        assert_eq!(memory.dirty_pages().collect::<Vec<_>>(), dirty.collect::<Vec<_>>());
        assert_eq!(memory.usage().touched_bytes(), model.pages.len() as u64 * PAGE);
        assert!(memory.usage().resident_pages <= most_resident);
    }
    assert_eq!(memory.digest().unwrap(), model.digest());
    let mut visited = Vec::new();
    memory.for_each_page(|address, bytes| visited.push((address / PAGE, bytes.to_vec()))).unwrap();
    assert!(visited.into_iter().eq(model.nonzero_pages()));
    [rises, falls]
}

static CONFIG: LazyLock<ProptestConfig> = LazyLock::new(|| ProptestConfig {
    cases: 256,
    rng_seed: RngSeed::Fixed(2),
    failure_persistence: None,
    ..ProptestConfig::default()
});

proptest! {
    #![proptest_config(CONFIG.clone())]

    #[test]
    fn every_arrangement_behaves_as_the_model(
        hasher in select(vec![Hasher::Fold, Hasher::Fold, Hasher::Fx, Hasher::Ahash, Hasher::Nohash, Hasher::Sip]),
        resident in prop::option::of(0..12u64),
        spill_within in prop::option::weighted(0.3, select(vec![256u64 << 10, 512 << 10])),
        window in select(vec![0..0, 0..0, 0..6 * PAGE, 3 * PAGE..10 * PAGE, (LAST_PAGE - 2) * PAGE..LAST_PAGE * PAGE]),
        steps in prop::collection::vec(step(), 0..250),
    ) {
        compare_with_the_model(steps, || {
            let limit = spill_within.unwrap_or(u64::MAX);
            let mut options = bounded(limit, resident.or(spill_within.map(|_| 8)), spill_within.is_some());
            (options.hasher, options.window) = (hasher, window.clone());
            options
        });
    }
}

#[test]
fn regions_that_change_form_behave_as_the_model() {
    // Each round fills regions amid other calls, and then thins the first ones, which go back when frames are needed.
    let round = |first: u64| {
        let others = || prop::collection::vec(step(), 15);
        (select(vec![285, 285, 512]), select(vec![0, 1, 3]), others(), others()).prop_map(move |(pages, more, a, b)| {
            let fill = vec![Call::Protect(0..=LAST_PAGE, Some(Rights::ALL)), Call::Spread(pages, first, more)];
            let thin = Call::Protect(512 * first + 9..=512 * first + 600, None);
            // Sparse pages, more than there are free frames.
            let sparse = Call::Spread(40, 20 + 30 * first, 24);
            [fill.clone(), a, vec![thin, fill[0].clone(), sparse], b].concat()
        })
    };
    let calls = [0, 7].map(round).prop_map(|rounds| rounds.concat());
    let hasher = select(vec![Hasher::Fold, Hasher::Fold, Hasher::Fx]);
    // The windows share a region with other pages.
    let (limit, window) =
        (select(vec![u64::MAX, 64 << 20]), select(vec![0..0, 0..0, 3 * PAGE..290 * PAGE, 512 * PAGE..1025 * PAGE]));
    let config = ProptestConfig { cases: 10, ..CONFIG.clone() };
    let changes = std::cell::RefCell::new(Vec::new());
    let cases = (hasher, limit, window, calls);
    let result = TestRunner::new(config).run(&cases, |(hasher, limit, window, calls)| {
        changes.borrow_mut().push(compare_with_the_model(calls, || {
            let mut options = bounded(limit, None, false);
            (options.hasher, options.window) = (hasher, window.clone());
            options
        }));
        Ok(())
    });
    result.unwrap();
    let [rises, falls] = [0, 1].map(|which| changes.borrow().iter().map(|both| both[which]).sum::<u32>());
    assert!(rises >= 10 && falls >= 3, "regions became dense {rises} times, and went back {falls} times");
}

/// Each kind of step on written, unwritten and saved pages. It is short enough for Miri: see `scripts/sanitize`.
#[test]
fn a_short_tour_behaves_as_the_model() {
    let border = 2 * PAGE - 4;
    let look = [Call::Load(border, 8), Call::Fetch(PAGE, 4), Call::Fetch(PAGE, 2), Call::Load(2 * PAGE, 1)];
    let run = [
        Call::Store(PAGE, 4, 5, 7),
        Call::Store(border, 8, u64::MAX, 1),
        Call::Write(4 * PAGE - 10, 20, 3),
        Call::Store(9 * PAGE, 2, 0, 1),
        Call::Lend(u64::MAX, 1),
        Call::Fill(PAGE + 90, 20, 1),
        Call::TakeRead,
        Call::TakeDirty,
        Call::Protect(2..=2, Some(Rights::READ)),
        Call::Store(border, 8, 6, 1),
        Call::Protect(3..=LAST_PAGE, None),
        Call::Read(3 * PAGE - 10, 20),
    ];
    let (start, reset) = ([Call::Store(border, 8, 1 << 40 | 1, 1), Call::Store(3 * PAGE, 1, 2, 1)], [Call::Reset]);
    let fuzzing = [&[Call::Checkpoint][..], &run, &look, &reset, &look, &run, &reset, &look].concat();
    let restore = [Call::Protect(7..=7, None), Call::SaveAndRestore(RestoreMode::Mmap), Call::Track];
    let steps = [&start[..], &fuzzing, &restore, &fuzzing].concat();
    for (resident, window) in [(None, PAGE..3 * PAGE), (Some(2), 0..0)] {
        compare_with_the_model(steps.clone(), || {
            let mut options = bounded(u64::MAX, resident, false);
            options.window = window.clone();
            options
        });
    }
}

#[test]
fn a_read_allocates_no_page_and_sees_a_later_store() {
    let mut memory = Memory::new().unwrap();
    for page in 0..10_000 {
        assert_eq!(memory.load::<u64>(page * PAGE).unwrap(), 0);
    }
    assert_eq!(memory.usage().touched_bytes(), 0);
    memory.store(9_999 * PAGE, 7u8).unwrap();
    assert_eq!(memory.load::<u64>(9_999 * PAGE).unwrap(), 7);
}
