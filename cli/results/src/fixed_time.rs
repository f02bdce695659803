//! Telling a command that runs for a set time, as a load test does. Its wall time says nothing of its speed.

use faultline_account::text::duration;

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
    // Noise only adds time, so a set time shows as a floor that nearly every arm reaches, and often.
    let is_at_floor = |&&ns: &&u64| ns <= least_ns + least_ns / 100 + SLACK_NS;
    let level = arms.iter().filter(|arm| arm.runs_ns.iter().any(|ns| is_at_floor(&ns))).count();
    if level < 2 || 5 * level < 4 * arms.len() || timed().filter(is_at_floor).count() < (timed().count() / 3).max(3) {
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
