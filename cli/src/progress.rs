//! Progress on a terminal, for work that takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that is shorter than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Meter {
    verb: &'static str,
    start: Instant,
    bar: Option<ProgressBar>,
}

impl Meter {
    pub(crate) fn new(verb: &'static str) -> Self {
        Self { verb, start: Instant::now(), bar: None }
    }

    /// Shows `done` of `total`, in any unit. Without a total, `done` counts bytes.
    pub(crate) fn show(&mut self, (done, total): (u64, Option<u64>)) {
        if self.bar.is_none() && self.start.elapsed() >= DELAY {
            let template = if total.is_some() { "{msg} {wide_bar} {percent}%  {eta} left" } else { "{msg} {bytes}" };
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_position(done);
            bar.reset_eta();
            self.bar = Some(bar.with_style(style).with_message(self.verb).with_finish(ProgressFinish::AndClear));
        }
        if let Some(bar) = &self.bar {
            bar.set_position(done);
        }
    }

    /// Shows `text` after the verb, for work that has no one measure.
    pub(crate) fn say(&mut self, text: &str) {
        if self.start.elapsed() >= DELAY {
            let style = || ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
            let new = || ProgressBar::no_length().with_style(style()).with_finish(ProgressFinish::AndClear);
            self.bar.get_or_insert_with(new).set_message(format!("{} {text}", self.verb));
        }
    }
}
