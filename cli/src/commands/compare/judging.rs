//! The options that `compare` and `tune` share: what goes with each run, and what it is judged by.

use std::time::Duration;

use anyhow::{Result, ensure};
use faultline_compare::Recipe;
use faultline_job::flags::choice;
use faultline_results::{Goal, Objective};

use crate::output::Usage;
use crate::values;

const SERVER: &str = "For a server";

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// What to make smaller
    #[arg(long, default_value = "time", value_parser = choice::<Goal>(&[
        ("time", "wall time, or the figure of --metric"),
        ("memory", "peak resident memory"),
    ]))]
    goal: Goal,

    /// Judge speed by a figure that the command or its load prints: the first group of the last match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    metric: Option<String>,

    /// That figure is a rate, such as requests a second
    #[arg(long, requires = "metric")]
    higher_is_better: bool,

    /// Time a command, or a load, that exits with a status other than 0 by design
    #[arg(short, long)]
    ignore_failure: bool,

    /// A shell command to run before each run, untimed
    #[arg(long, value_name = "SCRIPT")]
    prepare: Option<String>,

    /// The command is a server: each run starts it, times this shell command against it, and stops it
    #[arg(long, value_name = "SCRIPT", requires = "ready", help_heading = SERVER)]
    load: Option<String>,

    /// A shell command that is tried until it succeeds, before the load begins
    #[arg(long, value_name = "SCRIPT", requires = "load", help_heading = SERVER)]
    ready: Option<String>,

    /// How long the server may take to be ready
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::duration, help_heading = SERVER)]
    ready_timeout: Duration,
}

impl RunArgs {
    pub(super) fn objective(&self) -> Objective {
        Objective { goal: self.goal, metric: self.metric.clone(), higher_is_better: self.higher_is_better }
    }

    pub(super) fn refuse_for_traces(&self) -> Result<()> {
        let why = "--metric, --load and --ignore-failure are for a command, not for a trace";
        ensure!(self.metric.is_none() && self.load.is_none() && !self.ignore_failure, Usage(why.to_owned()));
        Ok(())
    }

    pub(super) fn scripts(&self) -> impl Iterator<Item = &str> {
        [&self.prepare, &self.load, &self.ready].into_iter().flatten().map(String::as_str)
    }

    /// `recipe` with these options, and each script as `fill` rewrites it.
    pub(super) fn apply(&self, mut recipe: Recipe, fill: impl Fn(&str) -> String) -> Recipe {
        let setup = &mut recipe.setup;
        [setup.prepare, setup.load, setup.ready] =
            [&self.prepare, &self.load, &self.ready].map(|script| script.as_deref().map(&fill));
        Recipe { ignores_failure: self.ignore_failure, ready_timeout: self.ready_timeout, ..recipe }
    }
}
