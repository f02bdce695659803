//! Whole comparisons over the scripted runner.

use faultline_results::{Finding, Gate, GateOutcome, Goal, Objective, Setup};

use super::*;
use crate::engine::scripted::{self, Listener, MIB, Scripted};

fn plan() -> Plan {
    let recipe = |name: &str| Recipe {
        setup: Setup { name: name.to_owned(), thp: "none".to_owned(), ..Setup::default() },
        ..Recipe::default()
    };
    Plan {
        arms: vec![recipe("old"), recipe("new")],
        objective: Objective::default(),
        runs: 40,
        time_ns: None,
        fewest_rounds: 2,
        precision_ppm: 20_000,
        probed_runs: 1,
        stat_options: Vec::new(),
        seed: Some(1),
        gate: None,
    }
}

fn gated(measure: Measure) -> Plan {
    Plan { gate: Some(Gate { limit_percent: 5.0, measures: vec![measure] }), ..plan() }
}

/// The comparison of arms whose runs go as `runs` do, with the kinds of run that it made.
fn compared(plan: &Plan, runs: [Run; 2], noise: f64) -> (Comparison, Vec<Option<Kind>>) {
    let script = |recipe: &Recipe| Ok(runs[usize::from(recipe.setup.name == "new")].clone());
    let mut runner = Scripted::new(&script, noise, 1);
    let comparison = run(plan, None, HugePageHost::default(), &mut runner, &Listener::default()).unwrap();
    (comparison, runner.log.into_iter().map(|(_, kind)| kind).collect())
}

fn taking(seconds: [f64; 2]) -> [Run; 2] {
    seconds.map(|seconds| scripted::run(seconds, 10, 100))
}

#[test]
fn a_clear_winner_takes_few_rounds_and_only_the_warm_up_is_watched() {
    let (comparison, kinds) = compared(&plan(), taking([2.0, 1.0]), 0.0);
    assert_eq!((comparison.verdict.winner.as_deref(), comparison.conditions.stopped), (Some("new"), Stop::Tight));
    assert_eq!(kinds, [vec![Some(Kind::Shown); 2], vec![Some(Kind::Timed); 12], vec![None; 2]].concat());
}

#[test]
fn no_round_starts_that_would_overrun_the_time() {
    let plan = Plan { time_ns: Some(16_000_000_000), ..plan() };
    let (comparison, _) = compared(&plan, taking([2.0, 1.0]), 0.0);
    assert_eq!((comparison.arms[0].runs.len(), comparison.conditions.stopped), (4, Stop::Time));
}

#[test]
fn an_interrupt_keeps_only_whole_rounds() {
    let (listener, script) = (Listener::default(), |_: &Recipe| Ok(scripted::run(1.0, 10, 100)));
    let mut runner = Scripted::new(&script, 0.1, 1);
    runner.interrupts = Some((8, listener.interrupt()));
    let comparison = run(&plan(), None, HugePageHost::default(), &mut runner, &listener).unwrap();
    assert!(comparison.partial && comparison.arms.iter().all(|arm| arm.runs.len() == 2 && arm.probed.is_empty()));
}

#[test]
fn a_set_time_gives_no_verdict_until_the_metric_is_named() {
    let serving = |rate: f64| Run {
        metric: Some(rate),
        numbers: vec![rate],
        output_checksum: Some(rate as u32),
        ..scripted::run(1.0, 10, 100)
    };
    let (blind, _) = compared(&gated(Measure::Wall), [serving(4000.0), serving(1000.0)], 0.0);
    assert!(blind.verdict.finding == Finding::FixedTime && blind.verdict.reason.contains("--metric"));
    assert!(blind.gate[0].is_in_doubt());

    let objective = Objective { metric: Some("(.*)".to_owned()), higher_is_better: true, ..Objective::default() };
    let (seeing, _) = compared(&Plan { objective, ..gated(Measure::Metric) }, [serving(4000.0), serving(1000.0)], 0.0);
    assert_eq!((seeing.verdict.winner.as_deref(), seeing.gate[0].outcome), (Some("old"), GateOutcome::Failed));
    assert!((seeing.arms[1].speed.unwrap().ratio - 0.25).abs() < 1e-9);

    // A steady program that prints how long it took.
    let (steady, _) = compared(&gated(Measure::Wall), [serving(1000.0), serving(1003.0)], 0.0);
    assert_eq!((steady.verdict.finding, steady.gate[0].outcome), (Finding::NoDifference, GateOutcome::Passed));
}

#[test]
fn a_gate_is_in_doubt_with_no_interval_or_an_estimate_over_the_limit() {
    let check = |runs, seconds, noise| {
        compared(&Plan { runs, ..gated(Measure::Wall) }, taking(seconds), noise).0.gate.remove(0)
    };
    assert!(check(1, [1.0, 0.5], 0.0).is_in_doubt());
    let over = check(3, [1.0, 1.6], 0.25);
    assert!(over.outcome == GateOutcome::Undecided && over.is_in_doubt(), "{over}");
    let under = check(3, [1.0, 0.7], 0.25);
    assert!(under.outcome == GateOutcome::Undecided && !under.is_in_doubt(), "{under}");
}

#[test]
fn the_memory_of_a_family_comes_from_runs_that_are_not_timed() {
    let family = |mib: u64, seconds| Run { peak_resident_bytes: Some(mib * MIB), ..scripted::run(seconds, 10, 100) };
    let objective = Objective { goal: Goal::Memory, ..Objective::default() };
    let (small, kinds) = compared(&Plan { objective, ..plan() }, [family(80, 1.0), family(40, 2.0)], 0.0);
    assert_eq!(kinds[2..6], [Kind::Timed, Kind::Watched, Kind::Timed, Kind::Watched].map(Some));
    assert!(small.verdict.reason.starts_with("new is 50.0% smaller than old"), "{}", small.verdict.reason);
    assert!(small.verdict.reason.contains("0.500x as fast"), "{}", small.verdict.reason);

    let (fast, kinds) = compared(&plan(), [family(80, 1.0), family(40, 2.0)], 0.0);
    assert!(!kinds.contains(&Some(Kind::Watched)) && fast.arms[0].peak_resident_bytes == Some(80 * MIB));
}
