//! Telling a command that runs for a set time, as a load test does. Its wall time says nothing of its speed.

use faultline_account::text::duration;

use crate::statistics::median;
use crate::{Arm, Run};

/// Shorter runs are alike for being mostly start-up.
const SHORTEST_NS: u64 = 200_000_000;
/// Runs are equally long if they differ by less than a hundredth and this, which starting a process varies by.
const SLACK_NS: u64 = 4_000_000;
/// CPU times or printed numbers differ if one is this many times the other.
const DIFFERENT: f64 = 1.2;

/// Says so if `arms` take suspiciously equal times for what seems to be different work.
///
/// A program that computes and prints its own timings can be as steady on a quiet machine. So its output counts only
/// if a number in it differs widely, unless `heeds_any_output`.
pub fn fixed_time(arms: &[&Arm], heeds_any_output: bool) -> Option<String> {
    let timed = || arms.iter().flat_map(|arm| &arm.runs_ns);
    let least_ns = *timed().min().filter(|&&ns| ns >= SHORTEST_NS)?;
    // Whether nearly every arm, and so many thirds of all runs, take `set_ns`.
    let gathers_at = |set_ns: u64, thirds: usize| {
        let is_there = |ns: &&u64| ns.abs_diff(set_ns) <= set_ns / 100 + SLACK_NS;
        let level = arms.iter().filter(|arm| arm.runs_ns.iter().any(|ns| is_there(&ns))).count();
        level >= 2
            && 5 * level >= 4 * arms.len()
            && timed().filter(is_there).count() >= (thirds * timed().count() / 3).max(3)
    };
    // Noise only adds time, so a set time is mostly a floor. A load that stops on a tick may beat it now and then.
    if !gathers_at(least_ns, 1) && !gathers_at(median(timed().copied())?, 2) {
        return None;
    }
    let cpu_ns = || arms.iter().filter_map(|arm| arm.median_of(|run| run.cpu_ns));
    let (least_cpu_ns, most_cpu_ns) = (cpu_ns().min()?, cpu_ns().max()?);
    let printing =
        || arms.iter().flat_map(|arm| arm.warm_up.iter().chain(&arm.runs)).filter(|run| run.output_checksum.is_some());
    let any_differs = |differs: fn(&Run, &Run) -> bool| {
        printing().next().is_some_and(|first| printing().any(|run| differs(first, run)))
    };
    let what = if most_cpu_ns > least_cpu_ns + least_ns / 20 && are_far_apart(most_cpu_ns as f64, least_cpu_ns as f64) {
        "CPU time"
    } else if heeds_any_output || most_cpu_ns < least_ns / 2 {
        any_differs(|one, other| one.output_checksum != other.output_checksum).then_some("output")?
    } else {
        any_differs(|one, other| one.numbers.iter().zip(&other.numbers).any(|(&a, &b)| are_far_apart(a, b)))
            .then_some("output")?
    };
    Some(format!(
        "the runs all take about {} while their {what} differs, as when a test runs for a set time. Judge them by a \
         figure that they print, as in --metric 'Requests/sec: *([0-9.]+)' --higher-is-better",
        duration(least_ns)
    ))
}

fn are_far_apart(one: f64, other: f64) -> bool {
    one.max(other) > DIFFERENT * one.min(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm(ms: [u64; 4], cpu_ms: u64) -> Arm {
        let mut arm = Arm::default();
        ms.iter().for_each(|ms| {
            arm.push(Run { wall_ns: ms * 1_000_000, cpu_ns: Some(cpu_ms * 1_000_000), ..Run::default() })
        });
        arm
    }

    #[test]
    fn equal_times_are_suspicious_only_for_different_work() {
        let is_set = |one, other, cpu_ms| fixed_time(&[&arm(one, 800), &arm(other, cpu_ms)], true).is_some();
        assert!(is_set([1001, 1100, 1002, 1300], [1003, 1050, 1101, 1000], 200));
        assert!(is_set([1001, 1100, 1102, 1101], [1103, 1100, 1101, 1102], 200));
        assert!(!is_set([1001, 1100, 1002, 1300], [1003, 1050, 1101, 1000], 790));
        assert!(!is_set([1000, 1040, 1080, 1120], [1005, 1060, 1100, 1150], 200));
    }
}
