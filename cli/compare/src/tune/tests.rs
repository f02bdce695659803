//! Whole searches over the scripted runner. `--nocapture` prints the error rates.

use faultline_results::tuning::{Finding, Outcome};
use faultline_results::{Goal, HugePageHost, ProbedRun, Run};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::*;
use crate::CommandFailed;
use crate::engine::Heaps;
use crate::engine::Program;
use crate::engine::scripted::{Listener, MIB, Scripted, run};

pub(super) fn host() -> Host {
    Host {
        thp: HugePageHost { enabled: Some("always".to_owned()), ..HugePageHost::default() },
        memory_bytes: 16 << 30,
        available_bytes: 8 << 30,
        allocators: ["jemalloc", "mimalloc"].map(|name| (name.to_owned(), format!("/lib/lib{name}.so.2"))).into(),
        ..Host::default()
    }
}

pub(super) fn c_program() -> Program {
    let heaps = Heaps { all_bytes: 100 * MIB, classic_bytes: 100 * MIB, ..Heaps::default() };
    Program { uses: ["glibc".to_owned()].into(), loads_glibc: true, calls_malloc: true, heaps, ..Program::default() }
}

/// That program, with whatever allocator `recipe` preloads serving its memory.
fn served(recipe: &Recipe) -> Program {
    let Some(library) = recipe.launch.environment.get("LD_PRELOAD") else { return c_program() };
    Program { uses: Default::default(), own_allocators: [library.replace("/lib/", "")].into(), ..c_program() }
}

fn sets(recipe: &Recipe, text: &str) -> bool {
    recipe.launch.environment.iter().any(|(name, value)| format!("{name}={value}").contains(text))
}

/// A run with repeat faults, of which every setting spares some, so that each passes for having an effect.
fn churning(recipe: &Recipe, seconds: f64, mib: u64) -> Run {
    let settings = recipe.setup.name.matches(" and ").count() + recipe.setup.name.matches(", ").count();
    run(seconds, mib, if recipe.setup.name == "baseline" { 900_000 } else { 400_000 >> settings })
}

/// A program of `seconds` that is `gain` times as fast under the setting with `text` in it.
fn cured_by(text: &'static str, seconds: f64, gain: f64) -> impl Fn(&Recipe) -> Result<Run> {
    move |recipe| Ok(churning(recipe, if sets(recipe, text) { seconds / gain } else { seconds }, 100))
}

fn request(goal: Goal, seconds: Option<f64>) -> Request {
    let objective = Objective { goal, ..Objective::default() };
    Request { objective, time: seconds.map(Duration::from_secs_f64), most_slowdown_percent: 5.0, ..Request::default() }
}

fn tuned(request: &Request, script: &dyn Fn(&Recipe) -> Result<Run>, noise: f64, seed: u64) -> Tuning {
    let mut runner = Scripted::new(script, noise, seed);
    runner.program = &served;
    tune_on(&Request { seed: Some(seed), ..request.clone() }, &host(), &mut runner, &Listener::default()).unwrap()
}

fn best_name(tuning: &Tuning) -> &str {
    &tuning.best.as_ref().unwrap_or_else(|| panic!("{}", tuning.reason)).name
}

fn outcome(tuning: &Tuning, name: &str) -> Outcome {
    tuning.candidates.iter().find(|candidate| candidate.name == name).unwrap().outcome
}

/// How many of `trials` searches with different seeds pass `check`.
fn count(what: &str, trials: u64, search: impl Fn(u64) -> Tuning, check: impl Fn(&Tuning) -> bool) -> usize {
    let passed = (0..trials).filter(|&seed| check(&search(seed))).count();
    println!("{passed} of {trials}: {what}");
    passed
}

#[test]
fn no_verdict_claims_more_than_was_tried_for_any_time() {
    let config = Config { cases: 96, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let holds = |(log_time, cure, noise, seed): (f64, usize, u8, u64)| {
        let (time, text) = (log_time.exp(), ["no such cure", "mmap_max", "hugetlb", "libjemalloc"][cure]);
        let tuning = tuned(&request(Goal::Time, Some(time)), &cured_by(text, 1.0, 1.6), f64::from(noise) * 0.03, seed);
        let untried = tuning.candidates.iter().filter(|candidate| candidate.runs_ns.is_empty()).count();
        assert_eq!(tuning.best.is_some(), tuning.finding == Finding::Cure);
        assert_eq!(tuning.reason.starts_with("Nothing helps"), tuning.finding == Finding::NothingHelps);
        match (&tuning.best, tuning.ruled_out) {
            (Some(best), _) => assert!(best.runs_ns.len() >= 2 && best.interval.unwrap()[0] > 1.0),
            (None, Some(most)) => {
                assert!(untried == 0 && cure == 0 && most <= 1.1, "{}", tuning.reason);
                assert!(tuning.candidates.iter().all(|candidate| candidate.interval.unwrap()[1] <= most));
            }
            (None, None) => assert_eq!(tuning.finding, Finding::Inconclusive),
        }
        // It keeps to the time, and leaves none over while a cure is untried.
        let left = time - tuning.elapsed_ns as f64 / 1e9;
        assert!(noise > 0 || (left > -1.0 && (untried == 0 || left < 2.0)), "{left} s left with {untried} untried");
        Ok(())
    };
    runner.run(&(-1.0..5.5, 0..4usize, 0..4u8, 0..1000u64), holds).unwrap();
}

#[test]
fn the_findings_order_the_cures() {
    let first = |cause: &str| {
        let finding = serde_json::json!([{"cause": cause, "ns": 1, "share": 0.6, "summary": "", "cure": ""}]);
        let probed = ProbedRun { findings: serde_json::from_value(finding).unwrap(), ..ProbedRun::default() };
        let diagnosis = diagnose(&run(1.0, 100, 50_000), Some(&probed), Goal::Time);
        Patient { goal: Goal::Time, program: &c_program(), diagnosis: &diagnosis, host: &host() }.cures()[0].name()
    };
    assert_eq!(
        [first("repeat_faults"), first("first_touch")],
        ["glibc keeps freed memory", "glibc asks for huge pages"]
    );
}

#[test]
fn a_time_that_cannot_try_one_cure_ends_after_the_first_run() {
    let tuning = tuned(&request(Goal::Time, Some(14.0)), &cured_by("mmap_max", 5.0, 2.0), 0.0, 1);
    assert_eq!((tuning.finding, tuning.runs), (Finding::Inconclusive, 1));
    assert!(tuning.reason.contains("any of the 9 cures") && tuning.reason.contains("about 275 s"), "{}", tuning.reason);
}

#[test]
fn a_program_of_five_seconds_gets_its_likeliest_cure_in_about_a_minute() {
    for time in [None, Some(60.0)] {
        let search = |seed| tuned(&request(Goal::Time, time), &cured_by("mmap_max", 5.0, 2.0), 0.03, seed);
        let is_prompt = |tuning: &Tuning| tuning.best.is_some() && tuning.elapsed_ns < 70_000_000_000;
        assert!(count(&format!("2x confirmed within 70 s, with --time {time:?}"), 40, search, is_prompt) >= 28);
    }
}

#[test]
fn a_program_with_nothing_to_gain_seldom_gets_a_recommendation() {
    for (goal, noise) in [(Goal::Time, 0.03), (Goal::Time, 0.1), (Goal::Memory, 0.05)] {
        let runs = std::cell::Cell::new(0u64);
        let script = |recipe: &Recipe| {
            Ok(churning(
                recipe,
                1.0,
                96 + runs.replace(runs.get() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) / (u64::MAX / 9),
            ))
        };
        let tunings: Vec<Tuning> = (0..60).map(|seed| tuned(&request(goal, None), &script, noise, seed)).collect();
        let found = |finding| tunings.iter().filter(|tuning| tuning.finding == finding).count();
        let (cures, nothing) = (found(Finding::Cure), found(Finding::NothingHelps));
        println!("{cures} cures and {nothing} times nothing helps in 60: {goal:?}, noise {noise}");
        assert!(cures <= 3 && (noise > 0.05 || nothing >= 45));
    }
}

#[test]
fn a_gain_that_is_there_is_seldom_ruled_out() {
    for (gain, noise) in [(1.06, 0.03), (1.11, 0.06)] {
        let search = |seed| tuned(&request(Goal::Time, None), &cured_by("hugetlb", 1.0, gain), noise, seed);
        let is_wrong = |tuning: &Tuning| tuning.ruled_out.is_some_and(|most| most < gain);
        assert!(count(&format!("a gain of {gain} ruled out, noise {noise}"), 60, search, is_wrong) <= 3);
    }
}

#[test]
fn two_cures_that_add_up_are_paired_and_a_part_that_adds_nothing_is_left_out() {
    let script = |recipe: &Recipe| {
        let gain: f64 = [("mmap_max", 2.0), ("hugetlb", 1.3)]
            .iter()
            .map(|&(text, gain)| if sets(recipe, text) { gain } else { 1.0 })
            .product();
        Ok(churning(recipe, 0.2 / gain, 100))
    };
    let tuning = tuned(&request(Goal::Time, None), &script, 0.01, 1);
    assert_eq!(best_name(&tuning), "glibc keeps freed memory and glibc asks for huge pages");
    let tuning = tuned(&request(Goal::Time, None), &cured_by("libjemalloc", 0.2, 1.5), 0.01, 1);
    assert_eq!(best_name(&tuning), "jemalloc replaces malloc");
}

#[test]
fn an_allocator_that_serves_no_memory_cannot_win() {
    let script = cured_by("LD_PRELOAD", 0.2, 2.0);
    let mut runner = Scripted::new(&script, 0.0, 1);
    runner.program = &|recipe| Program {
        heaps: Heaps { all_bytes: 100 * MIB, classic_bytes: MIB, ..Heaps::default() },
        ..served(recipe)
    };
    let tuning = tune_on(&request(Goal::Time, None), &host(), &mut runner, &Listener::default()).unwrap();
    assert_eq!(
        (tuning.finding, outcome(&tuning, "mimalloc replaces malloc")),
        (Finding::NothingHelps, Outcome::NoEffect)
    );
}

#[test]
fn a_cure_that_fails_misprints_or_swells_cannot_win() {
    let script = |recipe: &Recipe| match () {
        () if sets(recipe, "libjemalloc") => Err(CommandFailed { status: 139, message: "crashed".to_owned() }.into()),
        () if sets(recipe, "mmap_max") => Ok(Run { output_checksum: Some(1), ..churning(recipe, 0.1, 100) }),
        () if sets(recipe, "mmap_threshold") => Ok(Run { exit_status: Some(2), ..churning(recipe, 0.1, 100) }),
        () if sets(recipe, "hugetlb") => Ok(churning(recipe, 0.1, 200)),
        () => Ok(churning(recipe, 0.2, 100)),
    };
    let tuning = tuned(&Request { most_growth_percent: Some(50.0), ..request(Goal::Time, None) }, &script, 0.0, 1);
    let names = [
        "jemalloc replaces malloc",
        "glibc keeps freed memory",
        "glibc keeps freed blocks of up to 32 MiB",
        "glibc asks for huge pages",
    ];
    assert_eq!(
        names.map(|name| outcome(&tuning, name)),
        [Outcome::Failed, Outcome::OutputDiffers, Outcome::Failed, Outcome::TooMuchMemory]
    );
    assert_eq!(tuning.finding, Finding::NothingHelps);
}

#[test]
fn the_memory_goal_takes_the_least_peak_that_costs_little_time() {
    let script = |recipe: &Recipe| match () {
        () if sets(recipe, "dirty_decay_ms:0") => Ok(churning(recipe, 0.26, 30)),
        () if sets(recipe, "trim_threshold") => Ok(churning(recipe, 0.204, 60)),
        () => Ok(churning(recipe, 0.2, 100)),
    };
    let tuning = tuned(&request(Goal::Memory, None), &script, 0.01, 1);
    assert_eq!(best_name(&tuning), "glibc gives freed memory back at once");
    assert!(tuning.reason.starts_with("The peak memory is 40.0% smaller"), "{}", tuning.reason);
    assert_eq!(
        outcome(&tuning, "jemalloc replaces malloc and jemalloc gives freed memory back at once"),
        Outcome::TooSlow
    );
}

#[test]
fn a_load_of_a_set_time_is_judged_only_by_its_metric() {
    let script = |recipe: &Recipe| {
        let rate: u32 = if sets(recipe, "mmap_max") { 3000 } else { 1000 };
        Ok(Run {
            metric: Some(rate.into()),
            cpu_ns: Some(900_000_000_000 / u64::from(rate)),
            ..churning(recipe, 1.0, 100)
        })
    };
    let blind = tuned(&request(Goal::Time, None), &script, 0.0, 1);
    assert!(blind.finding == Finding::Inconclusive && blind.reason.contains("--metric"), "{}", blind.reason);
    let objective = Objective { metric: Some("(.*)".to_owned()), higher_is_better: true, ..Objective::default() };
    let best = tuned(&Request { objective, ..request(Goal::Time, None) }, &script, 0.0, 1).best.unwrap();
    assert!((best.ratio.unwrap() - 3.0).abs() < 1e-9 && best.metric == Some(3000.0));
}

#[test]
fn a_search_goes_on_where_an_interrupt_or_the_time_stopped_it() {
    let (folder, script) = (tempfile::tempdir().unwrap(), cured_by("libjemalloc", 1.0, 1.5));
    let request = |time| Request {
        folder: Some(folder.path().into()),
        resumes: true,
        seed: Some(1),
        ..request(Goal::Time, Some(time))
    };
    let go_on = |time, interrupts: Option<usize>| {
        let (listener, mut runner) = (Listener::default(), Scripted::new(&script, 0.0, 1));
        (runner.program, runner.interrupts) = (&served, interrupts.map(|at| (at, listener.interrupt())));
        (tune_on(&request(time), &host(), &mut runner, &listener).unwrap(), runner.log, listener.remarks.into_inner())
    };
    let (interrupted, _, remarks) = go_on(1000.0, Some(9));
    assert!(interrupted.partial && interrupted.finding == Finding::Inconclusive && interrupted.resume.is_some());
    assert!(remarks[0].contains("starting afresh") && remarks[1].contains("needs about"), "{remarks:?}");
    let (short, log, _) = go_on(5.5, None);
    let had_run = |name: &str| {
        interrupted.candidates.iter().any(|candidate| candidate.name == name && !candidate.runs_ns.is_empty())
    };
    assert!(log.iter().all(|(name, kind)| !had_run(name) && *kind == Some(Kind::Checked)), "{log:?}");
    assert_eq!((short.finding, short.runs), (Finding::Inconclusive, interrupted.runs + log.len()));
    let (last, ..) = go_on(1000.0, None);
    assert_eq!((best_name(&last), &last.resume), ("jemalloc replaces malloc", &None));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
