use std::collections::BTreeMap;
use std::sync::Arc;

use faultline_memory::{Error, Hasher, Mapper, Memory, RestoreMode, Snapshot};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{PAGE, bounded, noise, read, saved};

#[derive(Clone, Debug)]
enum Step {
    Load(u64, usize),
    Store(u64, usize, u64),
    Read(u64, usize),
    /// Noise from the seed, or the seed's low byte over and over if that is 0 or 1.
    Write(u64, usize, u64),
    SaveAndRestore(RestoreMode),
}

/// Addresses that crowd page borders, pages that share a line of the page cache, and both ends of the space.
fn address() -> impl Strategy<Value = u64> {
    let page = prop_oneof![0..24u64, (0..4u64).prop_map(|n| n << 12), (0..3u64).prop_map(|n| (1 << 52) - 1 - n)];
    let offset = prop_oneof![0..16u64, 4080..4096u64, 0..4096u64];
    (page, offset).prop_map(|(page, offset)| page * PAGE + offset)
}

fn step() -> impl Strategy<Value = Step> {
    let width = || select(vec![1, 2, 4, 8]);
    let value = || prop_oneof![0..2u64, any::<u64>()];
    prop_oneof![
        30 => (address(), width()).prop_map(|(at, width)| Step::Load(at, width)),
        30 => (address(), width(), value()).prop_map(|(at, width, value)| Step::Store(at, width, value)),
        5 => (address(), 0..9000usize).prop_map(|(at, len)| Step::Read(at, len)),
        10 => (address(), 0..9000usize, value()).prop_map(|(at, len, seed)| Step::Write(at, len, seed)),
        1 => select(vec![RestoreMode::Mmap, RestoreMode::Read, RestoreMode::Owned]).prop_map(Step::SaveAndRestore),
    ]
}

/// Whole pages in an ordered map.
#[derive(Default)]
struct Model(BTreeMap<u64, Vec<u8>>);

impl Model {
    fn read(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let byte = |at: u64| self.0.get(&(at / PAGE)).map_or(0, |page| page[(at % PAGE) as usize]);
        (0..len as u64).map(|index| address.checked_add(index).map(byte)).collect()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        address.checked_add((bytes.len() as u64).saturating_sub(1))?;
        for (index, &byte) in bytes.iter().enumerate() {
            let at = address + index as u64;
            self.0.entry(at / PAGE).or_insert_with(|| vec![0; PAGE as usize])[(at % PAGE) as usize] = byte;
        }
        Some(())
    }

    fn digest(&self) -> u64 {
        let mix = |z: u64| {
            let z = z.wrapping_add(0x9E37_79B9_7F4A_7C15);
            let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
            let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
            z ^ (z >> 31)
        };
        let mut sum = 0u64;
        for (page, bytes) in &self.0 {
            for (index, word) in bytes.as_chunks().0.iter().enumerate().filter(|(_, word)| **word != [0; 8]) {
                sum = sum.wrapping_add(mix(mix(page * PAGE + 8 * index as u64) ^ u64::from_le_bytes(*word)));
            }
        }
        sum
    }
}

/// `None` for an access past the end, which is the only error allowed.
fn allowed<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| assert!(matches!(error, Error::PastEnd { .. }), "{error}")).ok()
}

fn load(memory: &mut Memory, at: u64, width: usize) -> Result<Vec<u8>, Error> {
    Ok(match width {
        1 => memory.load::<u8>(at)?.to_le_bytes().to_vec(),
        2 => memory.load::<u16>(at)?.to_le_bytes().to_vec(),
        4 => memory.load::<u32>(at)?.to_le_bytes().to_vec(),
        _ => memory.load::<u64>(at)?.to_le_bytes().to_vec(),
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

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_arrangement_reads_as_the_model(
        hasher in select(vec![Hasher::Fold, Hasher::Fx, Hasher::Ahash, Hasher::Nohash, Hasher::Sip]),
        resident in prop::option::weighted(0.7, 0..12u64),
        spill_within in prop::option::of(select(vec![320u64 << 10, 512 << 10])),
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let options = || {
            let mut options = bounded(spill_within.unwrap_or(u64::MAX), resident.or(spill_within.map(|_| 8)), spill_within.is_some());
            options.hasher = hasher;
            options
        };
        let (mut memory, mut model) = (Memory::with_options(options()).unwrap(), Model::default());
        for step in steps {
            match step {
                Step::Load(at, width) => prop_assert_eq!(allowed(load(&mut memory, at, width)), model.read(at, width)),
                Step::Store(at, width, value) => {
                    let expected = model.write(at, &value.to_le_bytes()[..width]);
                    prop_assert_eq!(allowed(store(&mut memory, at, width, value)), expected);
                }
                Step::Read(at, len) => {
                    let mut bytes = vec![0xEE; len];
                    prop_assert_eq!(allowed(memory.read(at, &mut bytes)).map(|()| bytes), model.read(at, len));
                }
                Step::Write(at, len, seed) => {
                    let bytes = if seed < 2 { vec![seed as u8; len] } else { noise(seed, len) };
                    prop_assert_eq!(allowed(memory.write(at, &bytes)), model.write(at, &bytes));
                }
                Step::SaveAndRestore(mode) => {
                    let snapshot = Snapshot::open_as(saved(&memory), mode, &Mapper::default()).unwrap();
                    prop_assert_eq!(snapshot.verify().unwrap(), model.digest());
                    memory = Memory::restore(Arc::new(snapshot), options()).unwrap();
                    model.0.retain(|_, page| page.iter().any(|&byte| byte != 0));
                }
            }
            prop_assert_eq!(memory.usage().touched_bytes(), model.0.len() as u64 * PAGE);
            prop_assert!(memory.usage().resident_pages <= resident.map_or(u64::MAX, |pages| pages.max(2)));
        }
        prop_assert_eq!(memory.digest().unwrap(), model.digest());
        for (page, bytes) in &model.0 {
            prop_assert_eq!(&read(&mut memory, page * PAGE, bytes.len()), bytes);
        }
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
