//! The result of a comparison.

use std::collections::BTreeSet;

use faultline_account::machine::Machine;
use serde::{Deserialize, Serialize};

use crate::text::percent;
use crate::verdict::set_time;
use crate::{Arm, Gate, GateCheck, Goal, HugePageHost, Measure, Objective, Ratio, SimulatedTlb, Stop, Verdict};

/// Several arms, run against each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The arms, in the order given.
    pub arms: Vec<Arm>,
    /// The answer.
    pub verdict: Verdict,
    /// What explains the answer or casts doubt on it, a sentence or two each.
    pub notes: Vec<String>,
    /// The checks of the gate, if there was one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gate: Vec<GateCheck>,
    /// Whether it was interrupted, or its trace was cut off.
    #[serde(default)]
    pub partial: bool,
    /// Where and how the arms ran.
    #[serde(flatten)]
    pub conditions: Conditions,
}

/// Where and how a comparison ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The trace as the user named it. Commands have none.
    pub trace: Option<String>,
    /// How the runs were judged.
    #[serde(flatten)]
    pub objective: Objective,
    /// The seed of the arms' order.
    pub seed: u64,
    /// Why the rounds ended.
    pub stopped: Stop,
    /// The machine.
    pub machine: Machine,
    /// What it offered in huge pages.
    pub thp: HugePageHost,
    /// Where THP varies and there are no counters, the misses of a model TLB.
    pub simulated_tlb: Option<SimulatedTlb>,
}

impl Comparison {
    /// Judges `arms`, which have all run the same rounds, and holds them to `gate`.
    pub fn new(mut arms: Vec<Arm>, conditions: Conditions, gate: Option<&Gate>) -> Self {
        let Conditions { objective, stopped, .. } = &conditions;
        let verdict = Verdict::of(&arms, &conditions);
        let count = arms.len();
        if let (Some(_), [first, others @ ..]) = (verdict.ratio, arms.as_mut_slice()) {
            for arm in others {
                let by = |measure| {
                    Ratio::paired(
                        &objective.costs(measure, &first.runs),
                        &objective.costs(measure, &arm.runs),
                        count,
                        *stopped,
                    )
                };
                (arm.speed, arm.pace) =
                    (by(objective.measure()), by(objective.speed()).filter(|_| objective.goal == Goal::Memory));
            }
        }
        let mut notes = [verdict.notes(&arms, objective), conditions.thp.notes(&arms), advice_notes(&arms)].concat();
        let runs = || arms.iter().flat_map(|arm| arm.warm_up.iter().chain(&arm.runs));
        let is_cut_off = runs().any(|run| run.partial);
        notes.extend(is_cut_off.then(|| "The trace was cut off, so these runs are of its beginning only.".to_owned()));
        let statuses: BTreeSet<i32> = runs().map(|run| run.exit_status.unwrap_or(0)).collect();
        notes.extend(
            (statuses.len() > 1)
                .then(|| format!("The runs exited with the statuses {statuses:?}, so some may have stopped early.")),
        );

        let mut gate = gate.map(|gate| gate.check(&arms, objective, *stopped)).unwrap_or_default();
        let is_fixed = set_time(&arms, &conditions).is_some();
        let is_blind = |check: &&mut GateCheck| is_cut_off || (is_fixed && check.measure == Measure::Wall);
        gate.iter_mut().filter(is_blind).for_each(GateCheck::withhold);
        Self { arms, verdict, notes, gate, partial: is_cut_off || *stopped == Stop::Interrupted, conditions }
    }
}

/// What the adviser cost, and what it could not do.
fn advice_notes(arms: &[Arm]) -> Vec<String> {
    let Some(arm) = arms.iter().find(|arm| arm.setup.thp == "madvise") else { return Vec::new() };
    let mut runs: Vec<_> = arm.runs.iter().filter_map(|run| Some((run.advice.as_ref()?, run.wall_ns))).collect();
    runs.sort_by_key(|(advice, _)| advice.held_ns);
    let Some(&(typical, wall_ns)) = runs.get(runs.len() / 2) else { return Vec::new() };
    let mechanism = format!(
        "faultline advised the program's memory from outside, by seccomp and ptrace. In a typical run of {} that {} \
         ({} of the run). Every arm pays this: one without advice gets a sham call in its place.",
        arm.name(),
        typical.cost(),
        percent(typical.held_ns as f64 / wall_ns.max(1) as f64)
    );
    std::iter::once(mechanism).chain(typical.caveats()).collect()
}
