//! A comparison's plan and its result.

use faultline_account::machine::Machine;
use serde::{Deserialize, Serialize};

use crate::text::percent;
use crate::{Arm, Gate, GateCheck, HugePageHost, Ratio, Setup, SimulatedTlb, Stop, Verdict};

/// Everything about a comparison but its trace. A sweep resumes only under an equal plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// What to compare. The first arm is the baseline.
    pub arms: Vec<Setup>,
    /// The most rounds.
    pub runs: usize,
    /// The time for the warm-up and the rounds.
    pub time_ns: Option<u64>,
    /// The rounds that run even if that time is spent.
    pub fewest_rounds: usize,
    /// The half-width at which an interval is tight, in parts per million.
    pub precision_ppm: u32,
    /// The most probed runs of each arm.
    pub probed_runs: usize,
    /// Further options for `stat`.
    pub stat_options: Vec<String>,
    /// The seed of the arms' order, if it is not to be random.
    pub seed: Option<u64>,
    /// The limit that the arms are held to, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
}

impl Plan {
    pub(crate) fn varies_thp(&self) -> bool {
        self.arms.iter().any(|arm| arm.settings.contains_key("thp"))
    }
}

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
        let mut notes = [verdict.notes(&arms), conditions.thp.notes(&arms), advice_notes(&arms)].concat();
        notes.extend(conditions.trace.as_ref().and_then(|_| backend_note(&arms)));
        Self { arms, verdict, notes, gate: Vec::new(), conditions }
    }
}

/// A warning against reading a THP verdict on the fast backend as one on an emulator.
fn backend_note(arms: &[Arm]) -> Option<String> {
    let is_fast = |arm: &Arm| {
        arm.setup.arguments.iter().all(|word| word.strip_prefix("--backend=").is_none_or(|name| name == "fast"))
    };
    let note = "The fast backend batches and reorders accesses, which hides much of what a TLB miss costs. To ask \
                whether huge pages would help an emulator, add --backend tlb.";
    arms.iter().any(|arm| arm.setup.settings.contains_key("thp") && is_fast(arm)).then(|| note.to_owned())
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
