//! `faultline report`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use faultline_report::recording::{Detail, Export, Report, Sort, page};

use super::{DEFAULT_FILE, keep_off_terminal, read};
use crate::output::{self, Usage};
use crate::{target, values};

/// Show a recording: the findings, its worst moments, sites, functions and callers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording; - is standard input
    #[arg(default_value = DEFAULT_FILE)]
    recording: PathBuf,
    /// Show every table
    #[arg(short, long)]
    verbose: bool,
    /// Order functions by own (self and kernel), self, kernel, total or name; or sites by what they hold at the peak or end
    #[arg(short, long, value_name = "KEY", default_value = "own")]
    sort: Sort,
    /// The most rows in each table; 0 for all [default: 12, or what fits in 80 lines]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Leave out what came before this wall time, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,
    /// Leave out what came after this wall time
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
    /// Print one JSON object, with the keys of `stat --json` and the tables
    #[arg(long, conflicts_with = "export")]
    json: bool,
    /// Write a self-contained page with pictures
    #[arg(long, value_name = "FILE", conflicts_with = "export")]
    html: Option<PathBuf>,
    /// Convert for another viewer: firefox, pprof, folded or chrome
    #[arg(long, value_name = "FORMAT")]
    export: Option<Export>,
    /// Where the export goes [default: standard output]
    #[arg(short, long, value_name = "FILE", requires = "export")]
    output: Option<PathBuf>,
    /// Choose phases and sites anew by the rules in this file, in place of those that the run was recorded with
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Write a first rules file, with a phase for each of the hottest functions that no rule matches
    #[arg(long, value_name = "FILE", conflicts_with_all = ["export", "html", "json"])]
    first_rules: Option<PathBuf>,
    /// Read a damaged recording up to the damage
    #[arg(long)]
    salvage: bool,
}

const USUAL_ROWS: usize = 12;

const EXAMPLES: &str = "\
Examples:
  faultline report run.rec                            the findings, then sites, functions and callers
  faultline report run.rec --sort end                 who still holds memory at the end
  faultline report run.rec --from 2s --to 3s -n 5     one second of the run, five rows a table
  faultline report run.rec --rules app.toml           the same run with phases of your own
  faultline report run.rec --html run.html            a page with a timeline and a flame graph
  faultline report run.rec --export pprof -o run.pb   for `go tool pprof run.pb`";

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let ns = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let range_ns = self.from.map_or(0, ns)..self.to.map_or(u64::MAX, ns);
        if range_ns.is_empty() {
            return Err(Usage("--to must be later than --from".to_owned()).into());
        }
        let rules = self.rules.as_deref().map(target::read_rules).transpose()?;
        let mut recording = read(&self.recording, self.salvage)?;
        if let Some((_, rules)) = rules {
            recording.apply(&rules.with_own(&faultline_job::OWN_RULES));
        }
        let range = recording.range(range_ns)?;
        let limit = self.limit.map_or(USUAL_ROWS, |rows| if rows == 0 { usize::MAX } else { rows });

        if let Some(path) = &self.first_rules {
            let rules =
                Report::of(&range, self.sort, usize::MAX).first_rules().context("no hot function lacks a rule")?;
            return output::write_file(path, |out| Ok(out.write_all(rules.as_bytes())?)).map(|()| ExitCode::SUCCESS);
        }
        if let Some(format) = self.export {
            let path = self.output.unwrap_or_else(|| "-".into());
            if format == Export::Pprof {
                keep_off_terminal(&path)?;
            }
            output::write_file(&path, |out| Ok(format.write(&range, out)?))?;
        } else if let Some(path) = &self.html {
            output::write_file(path, |out| Ok(out.write_all(page(&range, self.sort, limit)?.as_bytes())?))?;
        }
        if self.json {
            output::print_json(&Report::of(&range, self.sort, limit))?;
        } else if self.export.is_none() && self.html.is_none() {
            // The text says for itself whether it is partial.
            let detail = match (self.verbose, self.limit) {
                (true, _) => Detail::All,
                (false, Some(_)) => Detail::ChiefTables,
                (false, None) => Detail::Brief,
            };
            output::print(Report::of(&range, self.sort, limit).text(detail, output::width(), output::colour()))?;
            return Ok(ExitCode::SUCCESS);
        }
        if let Some(shortfall) = recording.shortfall() {
            output::remark(format_args!("{} is partial: {shortfall}", self.recording.display()));
        }
        Ok(ExitCode::SUCCESS)
    }
}
