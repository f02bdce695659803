//! Whole jobs against a model that works a byte at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use faultline_job::outcome::Outcome;
use faultline_job::{Backend, Files, Job, JobError, Named, Resources, Spec, Trace};
use faultline_mapping::{Budget, Caches};
use faultline_memory::{Hasher, Memory, RestoreMode, Rights};
use faultline_trace::{Access, Input};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Stretches that each favour one of the fast backend's loops, over the same pages so that they meet each other's work.
fn accesses(seed: u64, stretches: usize) -> Vec<Access> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let mut accesses = Vec::new();
    for _ in 0..stretches {
        let (style, home, run_width) =
            (rng.random_range(0..4), rng.random_range(0..12u64), 1 << rng.random_range(0..4));
        for _ in 0..rng.random_range(1..if style == 0 { 30_000 } else { 3000 }) {
            let mut width = 1u8 << rng.random_range(0..4);
            let near_border = rng.random_bool(0.1);
            let mut offset = rng.random_range(if near_border { 4085..4096 } else { 0..64 });
            let (page, stores) = match style {
                // Pages that share one line of the TLB, so that it misses.
                0 => (rng.random_range(0..40u64) << 12, 0.3),
                // A run of like loads, now and then broken.
                1 if rng.random_bool(0.998) => {
                    (width, offset) = (run_width, offset & !u64::from(run_width - 1));
                    (home << 8, 0.0)
                }
                1 => ((home << 8) + rng.random_range(0..2), 0.2),
                2 => (home << 8 | rng.random_range(0..2), 0.0005),
                _ => ((1 << 52) - 1 - rng.random_range(0..3), 0.3),
            };
            let address = (page * 4096 + offset).min(u64::MAX - u64::from(width - 1));
            let value = if rng.random_bool(0.2) { 0 } else { rng.random() };
            let store = rng.random_bool(stores);
            accesses.push(if store { Access::store(address, width, value) } else { Access::load(address, width) });
        }
    }
    accesses
}

/// The checksum, and the digest of the model's bytes.
fn model(accesses: &[Access]) -> (u64, u64) {
    let (mut bytes, mut checksum) = (BTreeMap::new(), 0u64);
    for (position, access) in (1u64..).zip(accesses) {
        for index in 0..u64::from(access.width) {
            let at = access.address + index;
            match access.value {
                Some(value) => drop(bytes.insert(at, (value >> (8 * index)) as u8)),
                None => {
                    let part = u64::from(*bytes.get(&at).unwrap_or(&0)) << (8 * index);
                    checksum = checksum.wrapping_add(part.wrapping_mul(position));
                }
            }
        }
    }
    let mut memory = Memory::new().unwrap();
    bytes.into_iter().for_each(|(at, byte)| memory.store(at, byte).unwrap());
    (checksum, memory.digest().unwrap())
}

fn encoded(accesses: &[Access]) -> Vec<u8> {
    let mut bytes = Vec::new();
    accesses.iter().for_each(|access| access.encode(&mut bytes));
    bytes
}

fn files(traces: &[&[u8]]) -> Files {
    let trace = |bytes: &&[u8]| {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        Trace { name: "test".into(), files: vec![file] }
    };
    Files { traces: traces.iter().map(trace).collect(), ..Files::default() }
}

fn run(spec: &Spec, files: Files) -> Result<Outcome, JobError> {
    Job::new(spec.clone(), files, Resources::default())?.run()
}

fn named(file: &File) -> Option<Named> {
    Some(Named { name: "snapshot".into(), file: file.try_clone().unwrap() })
}

fn results(outcome: &Outcome) -> (u64, u64) {
    (outcome.load_checksum.0, outcome.memory_digest.unwrap().0)
}

fn spec() -> impl Strategy<Value = Spec> {
    let hasher = select(vec![Hasher::Fold, Hasher::Fold, Hasher::Fx, Hasher::Ahash, Hasher::Nohash, Hasher::Sip]);
    let mode = select(vec![RestoreMode::Mmap, RestoreMode::Read, RestoreMode::Owned]);
    (hasher, prop::option::of(17..100_000u64), prop::option::weighted(0.4, 20..64u64), mode).prop_map(
        |(hasher, buffer, resident_pages, restore_mode)| {
            let resident = resident_pages.map(|pages| pages * 4096);
            let mut spec = Spec { hasher, resident, restore_mode, digest: true, ..Spec::default() };
            (spec.read.input, spec.read.buffer) = (Some(buffer.map_or(Input::Mmap, |_| Input::Read)), buffer);
            spec
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(3), failure_persistence: None, max_shrink_iters: 20, ..ProptestConfig::default()
    })]

    #[test]
    fn every_backend_gives_the_models_results(spec in spec(), seed: u64, stretches in 0..12usize) {
        let accesses = accesses(seed, stretches);
        let (expected, bytes) = (model(&accesses), encoded(&accesses));
        let stores = accesses.iter().filter(|access| access.value.is_some()).count() as u64;
        for backend in [Backend::Fast, Backend::Tlb, Backend::Map, Backend::LastPage, Backend::Noop] {
            let outcome = run(&Spec { backend, ..spec.clone() }, files(&[&bytes])).unwrap();
            prop_assert_eq!((outcome.accesses, outcome.stores), (accesses.len() as u64, stores));
            prop_assert_eq!(results(&outcome), if backend == Backend::Noop { (0, 0) } else { expected }, "{:?}", backend);
        }
    }

    #[test]
    fn two_halves_with_a_snapshot_between_give_the_wholes_digest(spec in spec(), seed: u64, cut in 0.0..1.0) {
        let accesses = accesses(seed, 6);
        let (first, second) = accesses.split_at((accesses.len() as f64 * cut) as usize);
        let snapshot = tempfile::tempfile().unwrap();
        run(&spec, Files { save: named(&snapshot), ..files(&[&encoded(first)]) }).unwrap();
        let outcome = run(&spec, Files { restore: named(&snapshot), ..files(&[&encoded(second)]) }).unwrap();
        prop_assert_eq!(results(&outcome).1, model(&accesses).1);
    }

    #[test]
    fn every_loop_names_the_offset_of_a_bad_record(seed: u64, place in 0.0..1.0, flaw in 0..4usize) {
        let accesses = accesses(seed, 5);
        let (before, after) = accesses.split_at(((accesses.len() as f64 * place) as usize).max(16).min(accesses.len()));
        let mut bad = encoded(&[Access::load(before[before.len() - 1].address, 2)]);
        let mut after = encoded(after);
        match flaw {
            0 => bad[0] = 3,
            1 => bad[1] = 3,
            2 => bad[2..].fill(0xff),
            _ => (bad[0], after) = (1, vec![0]),
        }
        let before = encoded(before);
        let bytes = [&before[..], &bad, &after].concat();
        for backend in [Backend::Fast, Backend::Tlb, Backend::Map, Backend::LastPage, Backend::Noop] {
            let error = run(&Spec { backend, ..Spec::default() }, files(&[&bytes])).unwrap_err().to_string();
            prop_assert!(error.contains(&format!("offset {}", before.len())), "{:?}: {}", backend, error);
        }
    }
}

/// A guest that is large enough for bins, then accesses to the pages that `pick` numbers. Some of those are new, and a
/// few accesses straddle.
fn large_guest(stride: u64, pick: impl Fn(&mut SmallRng) -> u64) -> Vec<Access> {
    let rng = &mut SmallRng::seed_from_u64(5);
    let mut accesses: Vec<_> = (0..9000).map(|page| Access::store((page * stride) << 12, 8, page + 1)).collect();
    // Enough for windows that are dealt while the one before runs.
    for _ in 0..500_000 {
        let width = 1u8 << rng.random_range(0..4);
        let last = if rng.random_bool(0.01) { 4095 } else { 4096 - u64::from(width) };
        let address = (pick(rng) * stride) << 12 | (rng.random_range(4088..4100) % 4096).min(last);
        let store = rng.random_bool(0.5);
        accesses.push(if store { Access::store(address, width, rng.random()) } else { Access::load(address, width) });
    }
    accesses
}

fn uniform_guest() -> Vec<Access> {
    large_guest(1, |rng| rng.random_range(0..16_000))
}

#[test]
fn bins_give_the_models_results_on_uniform_skewed_and_strided_guests() {
    let skewed = large_guest(1, |rng| rng.random_range(0..16_000) >> (rng.random_range(0..2) * 12));
    let strided = large_guest(1 << 20, |rng| rng.random_range(0..10_000));
    for (accesses, threads, hasher) in
        [(uniform_guest(), 1, Hasher::Fold), (skewed, 2, Hasher::Fx), (strided, 4, Hasher::Fold)]
    {
        let mut spec = Spec { hasher, digest: true, ..Spec::default() };
        spec.read.threads = Some(threads);
        let budget = Budget::new("the test's limit", 4 << 30);
        let resources = Resources { caches: None, budget: Some(budget.clone()) };
        let outcome = Job::new(spec, files(&[&encoded(&accesses)]), resources).unwrap().run().unwrap();
        assert_eq!(results(&outcome), model(&accesses), "{threads} threads");
        let beside_pages = budget.peak() - outcome.tiers.resident.bytes.next_multiple_of(2 << 20);
        assert!(beside_pages > 3 << 20, "no bins were charged: {beside_pages}");
    }
}

#[test]
fn a_budget_with_no_room_for_bins_maps_none() {
    let bytes = encoded(&uniform_guest());
    let calls = [Backend::Fast, Backend::Map].map(|backend| {
        let spec = Spec { backend, max_memory: Some(80 << 20), ..Spec::default() };
        run(&spec, files(&[&bytes])).unwrap().mapping_calls.mmap
    });
    assert!(calls[0] <= calls[1] + 1, "only the TLB may add one: {calls:?}");
}

#[test]
fn a_large_kept_memory_stands_at_the_access_that_failed() {
    let in_order = |bytes: &[u8], max_memory| {
        [Backend::Fast, Backend::Map].map(|backend| {
            let (spec, mut memory) = (Spec { backend, max_memory, ..Spec::default() }, None);
            let job = Job::new(spec, files(&[bytes]), Resources::default()).unwrap();
            let error = job.run_in(&mut memory).unwrap_err().to_string();
            (error.split("out of memory").next().unwrap().to_owned(), memory.unwrap().digest().unwrap())
        })
    };
    let whole = encoded(&uniform_guest());
    let past_end = encoded(&[Access::load(u64::MAX, 2)]);
    let sweep: Vec<_> = (16_000..60_000).map(|page| Access::store(page << 12, 1, 1)).collect();
    for rest in [vec![3; 40], vec![1, 8, 0], [&past_end[..], &whole].concat()] {
        let [binned, plain] = in_order(&[&whole[..], &rest].concat(), None);
        assert_eq!(binned, plain);
    }
    // Dense regions need no table, so the same budget may last longer with them.
    let all = [uniform_guest(), sweep].concat();
    let [(failed, digest), (plain_failed, _)] = in_order(&encoded(&all), Some(201 << 20))
        .map(|(error, digest)| (error.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap(), digest));
    assert!(failed >= plain_failed, "{failed} and {plain_failed}");
    let plainly = Spec { backend: Backend::Map, digest: true, ..Spec::default() };
    assert_eq!(digest, results(&run(&plainly, files(&[&encoded(&all[..failed - 1])])).unwrap()).1);
}

#[test]
fn a_stalled_pipe_holds_no_access_back_and_a_stop_leaves_an_exact_prefix() {
    let (accesses, (pipe, mut feed)) = (uniform_guest(), std::io::pipe().unwrap());
    let trace = Trace { name: "pipe".into(), files: vec![OwnedFd::from(pipe).into()] };
    let job = Job::new(Spec::default(), Files { traces: vec![trace], ..Files::default() }, Resources::default());
    let (job, mut memory) = (job.unwrap(), None);
    let handle = job.handle();
    let (shown, outcome) = std::thread::scope(|scope| {
        let running = scope.spawn(|| job.run_in(&mut memory).unwrap());
        feed.write_all(&encoded(&accesses)).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        // The last record may be shorter than a longest one, and then waits for what follows.
        while handle.progress().accesses + 1 < accesses.len() as u64 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let shown = handle.progress().accesses;
        handle.cancel();
        (shown, running.join().unwrap())
    });
    assert!(shown + 1 >= accesses.len() as u64 && outcome.partial, "{shown}");
    let found = (outcome.load_checksum.0, memory.unwrap().digest().unwrap());
    assert_eq!(found, model(&accesses[..outcome.accesses as usize]));
}

#[test]
fn every_backend_obeys_a_kept_memorys_rights_and_checkpoint() {
    let (accesses, forbidden) = (accesses(6, 8), 77 << 40);
    let bytes = encoded(&[&accesses[..], &[Access::load(forbidden, 8), Access::store(forbidden, 8, 1)]].concat());
    for backend in [Backend::Fast, Backend::Tlb, Backend::Map, Backend::LastPage] {
        let mut memory = Memory::new().unwrap();
        accesses.iter().step_by(7).for_each(|access| memory.store(access.address, 9u8).unwrap());
        memory.store(forbidden, 9u8).unwrap();
        memory.protect(forbidden..forbidden + 4096, Rights::READ).unwrap();
        memory.checkpoint();
        let (before, mut kept) = (memory.digest().unwrap(), Some(memory));
        let job = Job::new(Spec { backend, ..Spec::default() }, files(&[&bytes]), Resources::default()).unwrap();
        let error = job.run_in(&mut kept).unwrap_err().to_string();
        assert!(error.contains(&format!("access {}: cannot write {forbidden:#x}", accesses.len() + 2)), "{error}");
        let memory = kept.as_mut().unwrap();
        assert_ne!(memory.digest().unwrap(), before);
        memory.reset().unwrap();
        assert_eq!(memory.digest().unwrap(), before, "{backend:?}");
    }
}

#[test]
fn virtual_cpus_have_their_own_memories_and_a_short_one_holds_nobody_back() {
    let traces = [accesses(1, 12), accesses(2, 12), accesses(3, 1), Vec::new()];
    let bytes = traces.each_ref().map(|trace| encoded(trace));
    let spec = Spec { digest: true, max_drift_ns: Some(1000), resident: Some(400 << 10), ..Spec::default() };
    let outcome = run(&spec, files(&bytes.each_ref().map(Vec::as_slice))).unwrap();
    for (cpu, trace) in outcome.cpus.iter().zip(&traces) {
        assert_eq!((cpu.load_checksum.0, cpu.memory_digest.unwrap().0), model(trace));
    }
    assert_eq!(outcome.accesses, traces.iter().map(|trace| trace.len() as u64).sum::<u64>());
    assert!(outcome.tiers.resident.bytes <= 400 << 10 && outcome.largest_drift_ns.is_some());
}

#[test]
fn one_bad_trace_fails_the_job_with_its_own_error() {
    let good = encoded(&accesses(1, 12));
    let bad = &good[..good.len() - 1];
    let error = run(&Spec { max_drift_ns: Some(0), ..Spec::default() }, files(&[&good, bad])).unwrap_err();
    assert!(matches!(error, JobError::Replay { .. }), "{error}");
}

#[test]
fn a_kept_memory_continues_and_a_cancelled_job_is_partial() {
    let accesses = accesses(4, 6);
    let (first, second) = accesses.split_at(accesses.len() / 2);
    let spec = Spec { digest: true, ..Spec::default() };
    let job = |part| Job::new(spec.clone(), files(&[&encoded(part)]), Resources::default()).unwrap();
    let mut memory = None;
    job(first).run_in(&mut memory).unwrap();
    let cancelled = job(&accesses);
    cancelled.handle().cancel();
    let outcome = cancelled.run_in(&mut memory).unwrap();
    assert_eq!((outcome.partial, outcome.accesses, outcome.memory_digest), (true, 0, None));
    assert_eq!(results(&job(second).run_in(&mut memory).unwrap()).1, model(&accesses).1);
}

#[test]
fn a_warm_job_maps_only_its_trace_and_sees_none_of_the_last_ones_bytes() {
    let load_then_store = |page: u64| {
        [
            Access::load(page << 12, 8),
            Access::store(page << 12 | 8, 8, !0),
            Access::load(page << 12, 8),
            Access::store(page << 12, 8, !0),
        ]
    };
    let bytes = encoded(&(0..3000).flat_map(load_then_store).collect::<Vec<_>>());
    let resources = Resources { caches: Some(Caches::default()), budget: None };
    let calls = [(); 3].map(|()| {
        let outcome = Job::new(Spec::default(), files(&[&bytes]), resources.clone()).unwrap().run().unwrap();
        assert_eq!(outcome.load_checksum.0, 0);
        (outcome.mapping_calls.mmap, outcome.mapping_calls.munmap)
    });
    assert!(calls[0].0 > 4);
    assert_eq!(calls[1..], [(1, 1); 2]);
}
