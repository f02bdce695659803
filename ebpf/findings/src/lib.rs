//! A measurement in, ranked causes out.
//!
//! Each cause is a rule in a file of its own, with its evidence, its cost and its cure. A rule gives a [`Finding`]
//! only if the cost is notable, and leaves out what is another's. Nothing here reads a file or a clock.

mod causes;
mod evidence;
mod finding;
mod notes;
mod shares;
#[cfg(test)]
mod tests;

use faultline_account::footprint::Growth;
use faultline_account::text::{count, duration};
use faultline_account::{FaultKind, Footprint, Probes, Row};
use serde::{Deserialize, Serialize};

pub use evidence::Evidence;
use finding::rank;
pub use finding::{Cause, CodeLine, Finding};
pub use notes::Note;

/// A shorter run is mostly its start-up, and no cure could be told from noise.
const SHORTEST_NS: u64 = 20_000_000;
/// With no cause that is notable by itself, memory is cleared only if it takes less than this in all.
const MOST_FOR_ALL_MEMORY: f64 = 0.3;
/// Without the probes, it is cleared only if the kernel takes less than this, and few faults wait for the disk.
const MOST_FOR_UNSEEN_KERNEL: f64 = 0.08;
const FEW_MAJOR_FAULTS: u64 = 50;
/// Every process takes some hundred faults, of several kinds, before it does any work.
const FAULTS_TO_START: u64 = 500;
const KINDS_TO_START: u64 = 3;

/// What the evidence allows to be said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// There are findings.
    Causes,
    /// Memory is not the problem.
    NotMemory,
    /// Memory costs much, but only for what cannot be had more cheaply: huge pages, or starting processes.
    NoCure,
    /// There was too little work to tell.
    TooShort,
    /// Memory may be the problem, and no cause can be named.
    #[default]
    Unknown,
}

/// The answer to "why is it slow?".
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diagnosis {
    /// What can be said.
    pub verdict: Verdict,
    /// The causes, costliest first.
    pub findings: Vec<Finding>,
    /// The verdict in words, where there are no findings.
    #[serde(skip)]
    pub conclusion: Option<String>,
    /// What else the account shows, and what to try next.
    #[serde(skip)]
    pub notes: Vec<Note>,
}

/// Applies every rule.
pub fn diagnose(evidence: &Evidence<'_>) -> Diagnosis {
    let mut findings: Vec<_> = causes::RULES.iter().filter_map(|rule| rule(evidence)).collect();
    // Memory that only grows is all first touches, and making those cheaper would cure nothing.
    if findings.iter().any(|finding| finding.cause == Cause::Growth) {
        findings.retain(|finding| finding.cause != Cause::FirstTouch);
    }
    rank(&mut findings);
    let (verdict, conclusion) = if findings.is_empty() { conclude(evidence) } else { (Verdict::Causes, String::new()) };
    let notes = notes::of(evidence, verdict, &findings);
    Diagnosis { verdict, findings, conclusion: Some(conclusion).filter(|text| !text.is_empty()), notes }
}

/// The answer to "why is it so big?", the largest first.
pub fn of_footprint(footprint: &Footprint, growth: Option<&Growth>) -> Vec<Finding> {
    let grew = growth.and_then(|growth| causes::growth::of(footprint, growth));
    let found = [causes::freed_but_held::of(footprint), causes::huge_padding::of(footprint), grew];
    let mut findings: Vec<_> = found.into_iter().flatten().collect();
    rank(&mut findings);
    findings
}

/// Whether `bytes` of `footprint` are worth a cure.
fn is_much_memory(bytes: u64, footprint: &Footprint) -> bool {
    bytes >= 16 << 20 && bytes >= footprint.resident_bytes / 10
}

fn conclude(evidence: &Evidence<'_>) -> (Verdict, String) {
    let (measurement, active_ns) = (evidence.measurement, evidence.active_ns());
    let percent = |ns: u64| format!("{:.0}%", (100.0 * evidence.share(ns)).ceil());
    if active_ns < SHORTEST_NS {
        let text = format!("No verdict: {} of work is too little. Measure it on a larger task.", duration(active_ns));
        return (Verdict::TooShort, text);
    }
    let unexplained_ns = evidence.row_ns(&[Row::Unexplained]);
    if evidence.share(unexplained_ns) > 0.5 {
        return (Verdict::Unknown, format!("No verdict: {} of the time is unexplained.", percent(unexplained_ns)));
    }
    if measurement.probes == Probes::Fallback {
        let (kernel_ns, major) = (evidence.row_ns(&[Row::KernelOther]), measurement.faults.major.unwrap_or(0));
        let kernel = format!("the kernel takes {} of the time", percent(kernel_ns));
        return match evidence.share(kernel_ns) < MOST_FOR_UNSEEN_KERNEL {
            true if major < FEW_MAJOR_FAULTS => {
                (Verdict::NotMemory, format!("Memory is not the problem here: {kernel}."))
            }
            true => (
                Verdict::Unknown,
                format!("The cause is not known: {major} faults waited for a disk, unseen without the probes."),
            ),
            false => (Verdict::Unknown, format!("The cause is not known: {kernel}, and only the probes see for what.")),
        };
    }
    let memory_ns = evidence.memory_ns();
    let costs = format!("faults and mapping calls take {} of the time", percent(memory_ns));
    let is_start_up = evidence.faults(FaultKind::FirstTouch).is_some_and(|(_, ns)| ns > memory_ns / 2)
        && evidence.share_of_run(memory_ns) < MOST_FOR_ALL_MEMORY;
    let forks = measurement.syscalls.fork.count.unwrap_or(0);
    if evidence.share(memory_ns) < MOST_FOR_ALL_MEMORY {
        (Verdict::NotMemory, format!("Memory is not the problem here: {costs}."))
    } else if is_start_up || evidence.cost(memory_ns / 2).is_none() {
        (Verdict::NotMemory, format!("Memory is not the problem here: it costs {} in all.", duration(memory_ns)))
    } else if measurement.faults.count.is_some_and(|faults| faults < forks * KINDS_TO_START * FAULTS_TO_START) {
        let starts =
            format!("That is what starting {} processes costs, so only fewer of them would help", count(forks));
        (Verdict::NoCure, format!("No one cause stands out, though {costs}. {starts}."))
    } else if let Some(way) = causes::first_touch::cheapest_way(evidence) {
        (Verdict::NoCure, format!("Nothing to cure: {costs}, but for new memory that is {way} already."))
    } else {
        (Verdict::Unknown, format!("No one cause stands out, though {costs}."))
    }
}
