//! The result of a comparison.

use faultline_account::machine::Machine;
use serde::{Deserialize, Serialize};

use crate::text::percent;
use crate::{Arm, GateCheck, HugePageHost, Ratio, SimulatedTlb, Stop, Verdict};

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
    /// Where and how the arms ran.
    #[serde(flatten)]
    pub conditions: Conditions,
}

/// Where and how a comparison ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The trace as the user named it. Commands have none.
    pub trace: Option<String>,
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
    /// Judges `arms`, which have all run the same rounds.
    pub fn new(mut arms: Vec<Arm>, conditions: Conditions) -> Self {
        let verdict = Verdict::of(&arms, conditions.stopped, &conditions.thp);
        let count = arms.len();
        if let (Some(_), [first, others @ ..]) = (verdict.ratio, arms.as_mut_slice()) {
            for arm in others {
                arm.speed = Ratio::paired(&first.runs_ns, &arm.runs_ns, count, conditions.stopped);
            }
        }
        let notes = [verdict.notes(&arms), conditions.thp.notes(&arms), advice_notes(&arms)].concat();
        Self { arms, verdict, notes, gate: Vec::new(), conditions }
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
