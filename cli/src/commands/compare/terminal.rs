//! The engine's way to the user: a line on the terminal that says what is running, and remarks above it.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use faultline_account::machine::Machine;
use faultline_account::text::printable;
use faultline_compare::Frontend;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{interrupt, machine, output};

/// The line is redrawn only between runs, so that drawing disturbs none, and it goes when this is dropped. Without a
/// terminal there is no line.
pub(super) struct Terminal(ProgressBar);

impl Terminal {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4}  {wide_msg}").expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }
}

impl Frontend for Terminal {
    fn interrupt(&self) -> Arc<AtomicBool> {
        interrupt::flag()
    }

    fn show(&self, status: &str) {
        self.0.set_message(printable(status));
    }

    fn remark(&self, text: &str) {
        self.0.suspend(|| output::remark(text));
    }

    fn pass_on(&self, output: &mut dyn Read) {
        // Nowhere is left to report a failure to.
        self.0.suspend(|| drop(io::copy(output, &mut io::stderr())));
    }

    fn write_file(&self, path: &Path, text: &str) -> Result<()> {
        output::write_file(path, |file| Ok(file.write_all(text.as_bytes())?))
    }

    fn machine(&self) -> Machine {
        machine::describe()
    }
}
