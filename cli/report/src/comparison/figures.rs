//! A comparison's charts. Each has a lane for every arm.

use std::collections::BTreeSet;

use faultline_account::text::{count, counted, duration, known};
use faultline_account::{Histogram, Row};
use faultline_results::text::{factor, span};
use faultline_results::{Arm, Measure, Ratio};

use crate::account::Work;
use crate::html::{Lanes, PLAIN, row_colours};

/// The most steps on an axis, so that their labels fit on a phone.
const STEPS: u32 = 4;

/// The charts for which there is data.
pub(super) fn all(arms: &[Arm], labels: &[String], measure: Measure) -> impl Iterator<Item = String> {
    let speeds = labels.iter().zip(arms).map(|(label, arm)| (label.as_str(), arm.speed));
    [
        intervals(&speeds.collect::<Vec<_>>()),
        runs(arms, labels, measure),
        accounts(arms, labels),
        latencies(arms, labels),
    ]
    .into_iter()
    .flatten()
}

/// Each speed against the first's, with its interval, on a logarithmic axis.
pub(super) fn intervals(speeds: &[(&str, Option<Ratio>)]) -> Option<String> {
    let ends = |speed: Ratio| speed.interval.unwrap_or([speed.ratio; 2]);
    let logs = speeds.iter().filter_map(|(_, speed)| *speed).flat_map(ends).map(f64::ln);
    let (low, high) = (logs.clone().reduce(f64::min)?.min(-0.02), logs.reduce(f64::max)?.max(0.02));
    let x = |ratio: f64| (ratio.ln() - low) / (high - low);
    // The ticks count from 1x, which must be one of them.
    let step = (high - low) / f64::from(STEPS);
    let ticks =
        ((low / step).ceil() as i32..=(high / step).floor() as i32).map(|index| (f64::from(index) * step).exp());
    let caption = format!("Gain on {}, with 95% intervals: right is better", speeds[0].0);
    let mut chart = Lanes::new(&caption, ticks.map(|ratio| (x(ratio), format!("{}x", factor(ratio)))));
    for (index, &(label, speed)) in speeds.iter().enumerate() {
        let figures = known(speed, |speed| format!("{}x ({})", factor(speed.ratio), known(speed.interval, span)));
        let (figures, speed) = if index == 0 {
            ("the baseline", Some(Ratio { ratio: 1.0, interval: None }))
        } else {
            (figures.as_str(), speed)
        };
        chart.lane(label, figures);
        if let Some(speed) = speed {
            let value = format!("{label}: {figures}");
            speed.interval.inspect(|&[from, to]| chart.bar(x(from)..x(to), 0.2, PLAIN, &value));
            chart.dot(x(speed.ratio), false, &value);
        }
    }
    Some(chart.finish())
}

pub(super) fn runs(arms: &[Arm], labels: &[String], measure: Measure) -> Option<String> {
    let most = arms.iter().flat_map(|arm| &arm.runs).filter_map(|run| measure.of(run)).reduce(f64::max)?;
    let (mut chart, x) = from_zero(&format!("Every timed run, by {measure}: hollow ones are flagged"), most, measure);
    for (arm, label) in arms.iter().zip(labels) {
        chart.lane(label, &format!("median {}", known(measure.median(arm), |figure| measure.show(figure))));
        for (round, run, figure) in (1..).zip(&arm.runs).filter_map(|(round, run)| Some((round, run, measure.of(run)?)))
        {
            let flags: String = run.flags.iter().map(|flag| format!(", {}", flag.key())).collect();
            let value = format!("{}, round {round}: {}{flags}", arm.name(), measure.show(figure));
            chart.dot(x(figure), !run.flags.is_empty(), &value);
        }
    }
    Some(chart.finish())
}

/// Each arm's probed run, as a bar of its rows. Rows too small to see are gathered at the end.
fn accounts(arms: &[Arm], labels: &[String]) -> Option<String> {
    let works: Vec<_> = arms.iter().map(|arm| Some(Work::of(&arm.typical_probed()?.measurement))).collect();
    let longest = works.iter().flatten().map(|work| work.total_ns()).max().filter(|&ns| ns > 0)?;
    let visible = works
        .iter()
        .flatten()
        .flat_map(|work| work.rows())
        .filter(|view| view.share.is_some() && view.ns > Some(longest / 50));
    let rows: Vec<(&Row, &str)> =
        row_colours(visible.map(|view| view.row).collect::<BTreeSet<_>>().into_iter()).collect();
    let caption = "Where the time at work went in a probed run, summed over its threads";
    let (mut chart, scale) = from_zero(caption, longest as f64, Measure::Wall);
    let x = |ns: u64| scale(ns as f64);
    rows.iter().for_each(|(row, colour)| chart.legend(colour, row.key()));
    for (work, label) in works.into_iter().zip(labels) {
        chart.lane(label, &known(work.map(Work::total_ns), duration));
        let Some(work) = work else { continue };
        let mut done = 0;
        for &(row, colour) in &rows {
            if let Some(ns @ 1..) = work.rows().find(|view| view.row == row).and_then(|view| view.ns) {
                chart.bar(x(done)..x(done + ns), 0.9, colour, &format!("{label}, {}: {}", row.key(), duration(ns)));
                done += ns;
            }
        }
        let rest = work.total_ns().saturating_sub(done);
        chart.bar(x(done)..x(done + rest), 0.9, "var(--line)", &format!("{label}, smaller rows: {}", duration(rest)));
    }
    Some(chart.finish())
}

/// The share of each arm's faults in each octave of latency.
fn latencies(arms: &[Arm], labels: &[String]) -> Option<String> {
    let octaves = |arm: &Arm| Some(arm.typical_probed()?.measurement.faults.histogram.as_ref()?.by_octave());
    let histograms: Vec<Option<Histogram>> = arms.iter().map(octaves).collect();
    let powers = histograms.iter().flatten().flat_map(Histogram::buckets).map(|bucket| bucket.from_ns.max(1).ilog2());
    let (first, end) = (powers.clone().min()?, powers.max()? + 1);
    let x = |power: u32| f64::from(power - first) / f64::from(end - first);
    let ticks = (first..=end.min(63))
        .step_by((end - first).div_ceil(STEPS) as usize)
        .map(|power| (x(power), duration(1 << power)));
    let mut chart = Lanes::new("Fault latency in a probed run: the share of each arm's faults", ticks);
    for (histogram, label) in histograms.iter().zip(labels) {
        chart.lane(label, &known(histogram.as_ref(), |histogram| counted(histogram.count(), "fault")));
        let Some(histogram) = histogram else { continue };
        for bucket in histogram.buckets() {
            let (power, share) = (bucket.from_ns.max(1).ilog2(), bucket.count as f64 / histogram.count() as f64);
            let value = format!(
                "{label}: {} from {} to {}",
                count(bucket.count),
                duration(bucket.from_ns),
                duration(bucket.below_ns)
            );
            chart.column(x(power)..x(power + 1), share, &value);
        }
    }
    Some(chart.finish())
}

/// A chart whose axis runs in round steps from zero to at least `most`, and its scale.
fn from_zero(caption: &str, most: f64, measure: Measure) -> (Lanes, impl Fn(f64) -> f64 + use<>) {
    let rough = most.max(f64::MIN_POSITIVE) / f64::from(STEPS);
    let decade = 10f64.powf(rough.log10().floor());
    let step = match measure {
        Measure::Memory => rough.log2().ceil().exp2(),
        _ => [1.0, 2.0, 5.0]
            .map(|factor| decade * factor)
            .into_iter()
            .find(|&step| step >= rough)
            .unwrap_or(10.0 * decade),
    };
    let steps = (most / step).ceil().max(1.0);
    let label = |index: u32| if index == 0 { "0".to_owned() } else { measure.show(f64::from(index) * step) };
    (Lanes::new(caption, (0..=steps as u32).map(|index| (f64::from(index) / steps, label(index)))), move |figure| {
        figure / (steps * step)
    })
}
