//! What `doctor` says of `capture`.

use std::time::Duration;

use anyhow::{Result, ensure};
use faultline_account::text::count;
use faultline_capture::{Capture, Method, Range, Tool, ToolError};
use faultline_profile::checks::Check;

const NAME: &str = "capture";
const PATIENCE: Duration = Duration::from_secs(60);

/// Builds the tool if that is still to do, and captures a small program with it.
pub(crate) fn check() -> Check {
    match Tool::find_or_build() {
        Ok(tool) => {
            let version = tool.valgrind_version().to_owned();
            match capture_true(&Method::Tool(tool)) {
                Ok(accesses) => {
                    let found = format!("our tool for Valgrind {version} saw {} accesses of `true`", count(accesses));
                    Check::new(NAME, true, found)
                }
                Err(error) => {
                    Check::new(NAME, false, format!("our tool for Valgrind {version} is built, but {error:#}"))
                }
            }
        }
        Err(error @ ToolError::NoValgrind) => Check::new(NAME, false, error.to_string()).or_else(error.remedy()),
        Err(error) => Check::new(NAME, false, format!("slow and without values, by Lackey, since {error}"))
            .at_least_limited()
            .or_else(error.remedy()),
    }
}

fn capture_true(method: &Method) -> Result<u64> {
    let mut capture = Capture::start(method, &["true".into()], tempfile::tempfile()?, Range::default())?;
    ensure!(capture.ends_within(PATIENCE)?, "`true` did not end under it");
    let accesses = capture.trace_within(PATIENCE)?.map_or(0, |recorded| recorded.counts.accesses);
    let ended = capture.wait()?;
    ensure!(
        ended.status.success() && accesses > 0,
        "`true` failed under it ({}) {}",
        ended.status,
        ended.messages.trim()
    );
    Ok(accesses)
}
