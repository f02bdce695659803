//! Where a comparison's report goes, and in which forms.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use faultline_report::comparison::{Form, Report};
use serde::Serialize;

use crate::output::{self, Draft, Usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct ReportArgs {
    /// Print JSON, with every run and the machine's description; or write it to FILE as well as the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    json: Option<PathBuf>,

    /// Print Markdown, or write it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    markdown: Option<PathBuf>,

    /// Print CSV with a line for each arm or candidate, or write it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    csv: Option<PathBuf>,

    /// Write a self-contained page with the runs and the interval
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// The places that the report will go to. A form of `None` is JSON.
pub(super) struct Outputs {
    printed: Option<Form>,
    files: Vec<(Option<Form>, PathBuf, Draft)>,
}

impl ReportArgs {
    /// Opens the files before the runs, so that a wrong path costs no measurements.
    pub(super) fn open(self, verbose: bool) -> Result<Outputs> {
        let asked = [
            (None, self.json),
            (Some(Form::Markdown), self.markdown),
            (Some(Form::Csv), self.csv),
            (Some(Form::Html), self.html),
        ];
        let asked = asked.into_iter().filter_map(|(form, path)| Some((form, path?)));
        let (printed, written): (Vec<_>, Vec<_>) = asked.partition(|(_, path)| path == Path::new("-"));
        let advice = "only one form can be printed; send the others to files, as in --csv=FILE";
        ensure!(printed.len() <= 1, Usage(advice.to_owned()));
        let mut files = Vec::new();
        for (form, path) in written {
            let draft = Draft::create(&path)?;
            files.push((form, path, draft));
        }
        let table = Some(Form::Text { colour: output::colour(), verbose });
        Ok(Outputs { printed: printed.first().map_or(table, |(form, _)| *form), files })
    }
}

impl Outputs {
    /// Writes every form, even if one cannot be written.
    pub(super) fn write(self, value: &(impl Serialize + Report)) -> Result<()> {
        let text = |form: Option<Form>| form.map_or_else(|| output::json_line(value), |form| Ok(value.render(form)));
        let mut written = Ok(());
        for (form, path, draft) in self.files {
            let filled = draft.file().write_all(text(form)?.as_bytes());
            let filled = filled.with_context(|| format!("cannot write {}", path.display()));
            written = written.and(filled.and_then(|()| draft.commit()));
        }
        written.and(output::print(text(self.printed)?))
    }
}
