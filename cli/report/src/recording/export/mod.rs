//! A range in the formats of the usual viewers.

mod chrome;
mod firefox;
mod pprof;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::str::FromStr;

use faultline_account::text::printable;
use faultline_recording::TimeRange;

/// A format that other tools read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// Gzipped protocol buffers, for `go tool pprof`.
    Pprof,
    /// A line per stack, for `flamegraph.pl`, inferno and speedscope.
    Folded,
    /// Trace events, for Perfetto and Chrome.
    Chrome,
    /// For the Firefox Profiler, which shows stacks over time.
    Firefox,
}

impl FromStr for Export {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "pprof" => Ok(Self::Pprof),
            "folded" => Ok(Self::Folded),
            "chrome" => Ok(Self::Chrome),
            "firefox" => Ok(Self::Firefox),
            _ => Err("export as firefox, pprof, folded or chrome"),
        }
    }
}

impl Export {
    /// Writes `range` to `out` in this format.
    pub fn write(self, range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Export::Pprof => pprof::write(range, out),
            Export::Folded => write_folded(range, out),
            Export::Firefox => firefox::write(range, out),
            Export::Chrome => chrome::write(range, out),
        }
    }
}

/// Outermost frame first. The suffixes are those by which flame graph tools colour inlined and kernel frames.
fn write_folded(range: &TimeRange<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for (stack, samples) in range.stacks() {
        let name = |frame: &faultline_account::Frame| {
            let suffix = if frame.kernel {
                "_[k]"
            } else if frame.inlined {
                "_[i]"
            } else {
                ""
            };
            // The format has no escapes, and Rust's `[u8; 8]` holds its separator.
            printable(&frame.function).replace(';', ",") + suffix
        };
        let mut names: Vec<String> = range.recording.frames(stack).map(name).collect();
        names.reverse();
        *lines.entry(names.join(";")).or_default() += samples;
    }
    lines.iter().try_for_each(|(stack, samples)| writeln!(out, "{stack} {samples}"))
}
