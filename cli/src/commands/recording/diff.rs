//! `faultline diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use faultline_recording::Recording;
use faultline_report::recording::{Difference, Report, Sort};
use faultline_results::{Gate, Measure};

use super::read;
use crate::gate::{self, GateArgs};
use crate::{output, values};

/// Compare two recordings, row by row
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording to compare against
    a: PathBuf,
    /// The recording of the change
    b: PathBuf,
    /// How much a time may differ between identical runs on this machine
    #[arg(long, value_name = "PERCENT", value_parser = values::percent, default_value = "10")]
    noise: f64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gate: GateArgs,
}

const EXAMPLES: &str = "\
Examples:
  faultline diff before.rec after.rec                                     which rows changed
  faultline diff main.rec new.rec --fail-above 5 --fail-on faults,memory  as a gate in CI

One run of each cannot tell a slowdown from noise. To gate on time, use `faultline compare --fail-above`.";

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        self.gate.check(false)?;
        let (a, b) = (read(&self.a, false)?, read(&self.b, false)?);
        let [a_name, b_name] = [&self.a, &self.b].map(|path| path.display().to_string());
        let difference = Difference::between((&a_name, &a), (&b_name, &b), self.noise);
        let printed =
            if self.json { output::print_json(&difference) } else { output::print(difference.text(output::colour())) };
        for warning in difference.warnings() {
            output::remark(format_args!("warning: {warning}"));
        }
        // The gate comes before a failure to print, which a closed pipe would turn into a success.
        let Some(Gate { limit_percent, measures }) = self.gate.gate(Measure::Wall) else {
            return printed.map(|()| ExitCode::SUCCESS);
        };
        ensure!(a.is_whole() && b.is_whole(), "--fail-above needs two recordings of whole runs");
        let (mut has_failed, mut is_in_doubt) = (false, false);
        for measure in measures {
            let Some((before, after)) = figure(&a, measure).zip(figure(&b, measure)) else {
                output::remark(format_args!("undecided: {a_name} and {b_name} do not both hold their {measure}"));
                is_in_doubt = true;
                continue;
            };
            let growth = 100.0 * (after as f64 - before as f64) / before.max(1) as f64;
            if growth <= limit_percent {
                continue;
            }
            let is_time = matches!(measure, Measure::Wall | Measure::Cpu);
            let is_within_noise = is_time && growth - self.noise <= limit_percent;
            let more = match difference.largest_growth().filter(|_| is_time) {
                _ if is_within_noise => format!(" but by less than the noise of {}%, so this is undecided", self.noise),
                row => row.map(|row| format!("; {row} grew most")).unwrap_or_default(),
            };
            let change = match measure {
                Measure::Wall => format!("is {growth:.1}% slower"),
                _ => format!("takes {growth:.1}% more {measure}"),
            };
            output::remark(format_args!("{b_name} {change} than {a_name}, above the limit of {limit_percent}%{more}"));
            (has_failed, is_in_doubt) = (has_failed || !is_within_noise, is_in_doubt || is_within_noise);
        }
        if has_failed || is_in_doubt {
            Ok(gate::status(has_failed, is_in_doubt))
        } else {
            printed.map(|()| ExitCode::SUCCESS)
        }
    }
}

/// The whole run's figure for `measure`, if it was measured.
fn figure(recording: &Recording, measure: Measure) -> Option<u64> {
    let all = recording.all();
    match measure {
        Measure::Wall => Report::of(&all, Sort::Own, 0).wall_ns(),
        Measure::Cpu => all.measurement.witness.cpu_ns,
        Measure::Faults => all.measurement.faults.rusage_count.or(all.measurement.faults.count),
        Measure::Memory => Report::of(&all, Sort::Own, 0).peak_resident_bytes(),
        Measure::Metric => None,
    }
}
