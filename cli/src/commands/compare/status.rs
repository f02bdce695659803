//! A line on the terminal that says what is running.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use faultline_account::text::printable;

/// It is redrawn only between runs, so that drawing disturbs none. Without a terminal it shows nothing.
pub(super) struct Status(ProgressBar);

impl Status {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4}  {wide_msg}").expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub(super) fn show(&self, text: &str) {
        self.0.set_message(printable(text));
    }

    /// Makes way for other output.
    pub(super) fn aside(&self, print: impl FnOnce()) {
        self.0.suspend(print);
    }
}
