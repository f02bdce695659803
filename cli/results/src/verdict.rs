//! What the timed runs show, in numbers and in a sentence.

use serde::{Deserialize, Serialize};

use super::statistics::{Ratio, Stop, ranking};
use super::text::{factor, percent, span};
use super::{Arm, Conditions, Flag, Measure, Objective, fixed_time};
use faultline_account::Row;
use faultline_account::text::duration;

/// The kind of answer that a comparison gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// One arm is better than every other.
    Winner,
    /// The fastest arm could not be told from another.
    NoDifference,
    /// There were too few rounds for an interval.
    TooFewRounds,
    /// An arm did not get the huge pages that it asked for.
    HugePagesDenied,
    /// The runs did not all compute the same thing.
    ChecksumsDiffer,
    /// The runs seem to last a set time, so their wall time says nothing.
    FixedTime,
}

/// The answer of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The name of the arm that is better than every other.
    pub winner: Option<String>,
    /// The gain of `faster` on `slower` by the goal, paired by round: for time, the one's over the other's.
    pub ratio: Option<f64>,
    /// The 95% interval of `ratio`.
    pub interval: Option<[f64; 2]>,
    /// The answer as a sentence.
    pub reason: String,
    /// The kind of answer.
    pub finding: Finding,
    /// The arm that was fastest, whether or not that shows anything.
    pub faster: Option<String>,
    /// Its closest rival.
    pub slower: Option<String>,
    /// The smallest difference between those two that these runs could have shown, as a fraction.
    pub detectable: Option<f64>,
}

impl Verdict {
    pub(super) fn of(arms: &[Arm], conditions: &Conditions) -> Self {
        let (objective, stop, measure) = (&conditions.objective, conditions.stopped, conditions.objective.measure());
        if let Some(reason) = checksum_conflict(arms) {
            return Self::withheld(Finding::ChecksumsDiffer, &reason);
        }
        if let Some(reason) = conditions.thp.objection(arms) {
            return Self::withheld(Finding::HugePagesDenied, &reason);
        }
        if let Some(reason) = set_time(arms, conditions).filter(|_| measure == Measure::Wall) {
            return Self::withheld(Finding::FixedTime, &reason);
        }
        let costs: Vec<Vec<f64>> = arms.iter().map(|arm| objective.costs(measure, &arm.runs)).collect();
        let ranking = ranking(&costs);
        let against_fastest =
            |&index: &usize| Some((&arms[index], Ratio::paired(&costs[index], &costs[ranking[0]], arms.len(), stop)?));
        let (beaten, level): (Vec<_>, Vec<_>) =
            ranking.iter().skip(1).filter_map(against_fastest).partition(|(_, ratio)| ratio.is_above_one());
        let Some(&(rival, ratio)) = level.first().or(beaten.first()) else {
            return Self::withheld(Finding::TooFewRounds, "no round was completed");
        };
        let best = &arms[ranking[0]];
        let [own, theirs] = [best, rival].map(|arm| objective.costs(objective.speed(), &arm.runs));
        let pace = Ratio::paired(&theirs, &own, arms.len(), stop).filter(|_| measure == Measure::Memory);
        let (fastest, rival) = (best.name(), rival.name());
        let (finding, reason) = match (ratio.interval, ratio.detectable()) {
            (Some(interval), _) if level.is_empty() => {
                let next = if arms.len() > 2 { ", the next best" } else { "" };
                let pace =
                    pace.map(|pace| format!(" It is {}.", objective.speed().with_interval(pace))).unwrap_or_default();
                let (gain, interval) = (measure.gain_over(ratio.ratio, rival), measure.gains(interval));
                (Finding::Winner, format!("{fastest} is {gain}{next} (95% interval {interval}).{pace}"))
            }
            (Some(interval), Some(detectable)) => {
                let least = if detectable < 1.0 { percent(detectable) } else { factor(1.0 + detectable) + "x" };
                let (ratio, interval) = (factor(ratio.ratio), span(interval));
                let reason = format!(
                    "No difference shown between {fastest} and {rival} (ratio {ratio}, 95% interval {interval}). \
                     The smallest that these runs could have shown is {least}."
                );
                (Finding::NoDifference, reason)
            }
            _ => (Finding::TooFewRounds, "No verdict: too few rounds for an interval; allow more.".to_owned()),
        };
        let is_many = arms.len() > 2 && ratio.interval.is_some();
        let reason =
            if is_many { format!("{} {reason}", against_first(arms, &costs, &ranking, measure, stop)) } else { reason };
        Self {
            winner: (finding == Finding::Winner).then(|| fastest.to_owned()),
            ratio: Some(ratio.ratio),
            interval: ratio.interval,
            reason,
            finding,
            faster: Some(fastest.to_owned()),
            slower: Some(rival.to_owned()),
            detectable: ratio.detectable(),
        }
    }

    fn withheld(finding: Finding, reason: &str) -> Self {
        Self {
            winner: None,
            ratio: None,
            interval: None,
            reason: format!("No verdict: {reason}."),
            finding,
            faster: None,
            slower: None,
            detectable: None,
        }
    }

    /// What explains the verdict, and what casts doubt on it.
    pub(super) fn notes(&self, arms: &[Arm], objective: &Objective) -> Vec<String> {
        let named = |name: &Option<String>| arms.iter().find(|arm| Some(arm.name()) == name.as_deref());
        let mut notes = Vec::new();
        if let Some((faster, slower)) =
            named(&self.faster).zip(named(&self.slower)).filter(|_| objective.measure() == Measure::Wall)
        {
            notes.extend(self.winner.as_ref().and_then(|_| leading_row(faster, slower)));
            notes.extend(self.tail(faster, slower));
        }
        let runs: usize = arms.iter().map(|arm| arm.runs.len()).sum();
        for flag in Flag::ALL {
            let flagged: usize = arms.iter().map(|arm| arm.flagged(flag)).sum();
            let met = match flag {
                Flag::Cold => "read part of their input from the disk",
                Flag::Busy => "met a busy machine",
            };
            if flagged > 0 {
                notes.push(format!("{flagged} of {runs} timed runs {met}. They are flagged, and count like the rest."));
            }
        }
        notes
    }

    /// The ratio is that of a typical round, so rare stalls need a word of their own.
    fn tail(&self, faster: &Arm, slower: &Arm) -> Option<String> {
        let total = |arm: &Arm| arm.runs_ns.iter().sum::<u64>() as f64;
        let (by_total, [low, high]) = (total(slower) / total(faster), self.interval?);
        let stalled = match by_total {
            _ if by_total < low => faster,
            _ if by_total > high => slower,
            _ => return None,
        };
        Some(format!(
            "A few slow runs of {} (up to {}) put the ratio of total times at {}, outside the interval.",
            stalled.name(),
            duration(*stalled.runs_ns.iter().max()?),
            factor(by_total)
        ))
    }
}

/// Why wall time cannot judge these commands, if it seems so.
pub(crate) fn set_time(arms: &[Arm], conditions: &Conditions) -> Option<String> {
    fixed_time(&Vec::from_iter(arms), false).filter(|_| conditions.trace.is_none())
}

/// Each other arm against the first, best first. Of many, the table has the rest.
fn against_first(arms: &[Arm], costs: &[Vec<f64>], ranking: &[usize], measure: Measure, stop: Stop) -> String {
    const MOST_NAMED: usize = 6;
    let describe = |index: usize| {
        let gain = Ratio::paired(&costs[0], &costs[index], arms.len(), stop)?;
        let (name, [low, high]) = (arms[index].name(), gain.interval?);
        let what = if low > 1.0 || high < 1.0 {
            format!("is {}", measure.gain(gain.ratio))
        } else {
            "shows no difference".to_owned()
        };
        Some(format!("{name} {what} ({})", measure.gains([low, high])))
    };
    let others = ranking.iter().filter(|&&index| index > 0);
    let mut parts: Vec<String> = others.filter_map(|&index| describe(index)).take(MOST_NAMED).collect();
    if parts.len() + 1 < arms.len() {
        parts.push(format!("the table has {} more", arms.len() - 1 - parts.len()));
    }
    format!("Against {}: {}.", arms[0].name(), parts.join("; "))
}

/// Names two runs that computed different things, if there are any.
pub fn checksum_conflict(arms: &[Arm]) -> Option<String> {
    let mut checksums = arms.iter().flat_map(|arm| {
        arm.warm_up.iter().chain(&arm.runs).filter_map(|run| Some((arm.name(), run.load_checksum.as_ref()?)))
    });
    let (first, expected) = checksums.next()?;
    let (other, found) = checksums.find(|(_, found)| *found != expected)?;
    Some(if first == other {
        format!("the checksum of {first} changed from {expected} to {found}; is the trace being written to?")
    } else {
        format!("the arms did different work: the checksum of {first} is {expected}, and that of {other} is {found}")
    })
}

/// The row of the account in which the probed runs differ most in the winner's favour. The probes' cost and
/// the wait for a CPU say nothing about an arm.
fn leading_row(faster: &Arm, slower: &Arm) -> Option<String> {
    let [quick, slow] = [faster.typical_probed()?, slower.typical_probed()?].map(|run| &run.measurement);
    let (row, slow_ns, quick_ns) = slow
        .account
        .measured()
        .filter(|(row, _)| !matches!(row, Row::Probe | Row::Runqueue))
        .filter_map(|(row, ns)| Some((row, ns, quick.account.get(row)?)))
        .max_by_key(|(_, slow_ns, quick_ns)| slow_ns.saturating_sub(*quick_ns))?;
    let error_ns: u64 = [quick, slow].iter().filter_map(|run| run.accuracy.get(row)).map(|row| row.error_ns).sum();
    (slow_ns > quick_ns + error_ns).then(|| {
        let (slow_ns, quick_ns, slower, faster) = (duration(slow_ns), duration(quick_ns), slower.name(), faster.name());
        format!("The probed runs differ most in {row}: {slow_ns} for {slower}, {quick_ns} for {faster}.")
    })
}
