//! An inspection's counts by function and line, in the formats of the usual viewers.

use std::io::{self, Write};
use std::str::FromStr;

use faultline_account::Frame;
use faultline_account::text::printable;
use faultline_locality::{CodeCosts, Costs};

use super::InspectionView;
use crate::pprof::ProfileBuilder;

/// As the JSON has them.
const EVENTS: [&str; 6] =
    ["l1_misses", "last_level_misses", "tlb_misses_4k", "tlb_misses_2m", "first_touches", "accesses"];

fn values(costs: Costs) -> [u64; EVENTS.len()] {
    let Costs { l1_misses, last_level_misses, tlb_misses_4k, tlb_misses_2m, first_touches, accesses, .. } = costs;
    [l1_misses, last_level_misses, tlb_misses_4k, tlb_misses_2m, first_touches, accesses]
}

/// A format that other tools read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// Gzipped protocol buffers, for `go tool pprof`.
    Pprof,
    /// Text, for KCachegrind and `callgrind_annotate`.
    Callgrind,
}

impl FromStr for Export {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "pprof" => Ok(Self::Pprof),
            "callgrind" => Ok(Self::Callgrind),
            _ => Err("export as pprof, or as callgrind for KCachegrind"),
        }
    }
}

impl InspectionView<'_> {
    /// Writes the counts to `out` in `format`.
    pub fn export(&self, format: Export, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Export::Pprof => self.pprof(out),
            Export::Callgrind => self.callgrind(out),
        }
    }

    fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut profile = ProfileBuilder::new(&EVENTS.map(|event| (event, "count")), 0);
        for CodeCosts { at, costs } in &self.found.code {
            let (function, file, binary) =
                (at.function.clone(), at.file.clone(), at.binary.clone().unwrap_or_default());
            profile.add(&[&Frame { function, file, line: at.line, binary, ..Frame::default() }], &values(*costs), &[]);
        }
        profile.write(out)
    }

    fn callgrind(&self, out: &mut dyn Write) -> io::Result<()> {
        let figures = |costs| values(costs).map(|value| value.to_string()).join(" ");
        // A name that starts with a number in brackets would be taken for an abbreviation.
        let name = |text: Option<&str>| printable(text.unwrap_or("???")).trim_start_matches('(').to_owned();
        writeln!(out, "# callgrind format\nversion: 1\ncreator: faultline\ncmd: {}", printable(self.name))?;
        if self.found.partial {
            writeln!(out, "desc: Trace: partial")?;
        }
        writeln!(out, "positions: line\nevents: {}\nsummary: {}", EVENTS.join(" "), figures(self.found.total))?;
        self.found.code.iter().try_for_each(|CodeCosts { at, costs }| {
            let [binary, file, function] = [at.binary.as_deref(), at.file.as_deref(), Some(&*at.function)].map(name);
            writeln!(out, "\nob={binary}\nfl={file}\nfn={function}\n{} {}", at.line.unwrap_or(0), figures(*costs))
        })
    }
}
