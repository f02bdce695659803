//! One command's man page.
//!
//! clap_mangen writes what it knows from clap. The synopsis is the one of `--help`, since clap_mangen's names each of
//! forty options, and the examples keep their lines, which it would fill into a paragraph.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

const EXIT_STATUSES: [(&str, &str); 3] = [
    ("0", "Done."),
    ("1", "Failed or interrupted. Standard error names the cause."),
    ("2", "The arguments are wrong."),
];

const VARIABLES: [(&str, &str); 2] = [
    ("FAULTLINE_SOCKET", "The default of --socket. Where it is set, the daemon runs the replays."),
    ("NO_COLOR", "Turns colour off, unless it is empty."),
];

/// The page's name, such as `faultline-memory-save`.
pub(super) fn name(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

/// The page of a command that has been built, in roff.
pub(super) fn render(command: &Command) -> io::Result<Vec<u8>> {
    let man = Man::new(command.clone())
        .title(name(command).to_uppercase())
        // An empty argument would vanish, and the next would be taken for the date.
        .date("\"\"")
        .source(concat!("faultline ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands");
    // Tells `man` the encoding.
    let mut page = b".\\\" -*- coding: UTF-8 -*-\n".to_vec();
    man.render_title(&mut page)?;
    // Flags must not be hyphenated.
    Roff::new().control("nh", []).control("ad", ["l"]).to_writer(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage = command.clone().render_usage().to_string();
    verbatim("SYNOPSIS", usage.trim_start_matches("Usage:").lines().map(str::trim)).to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    man.render_options_section(&mut page)?;
    if let Some(examples) = command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string) {
        let lines = examples.lines().filter(|&line| line != "Examples:");
        verbatim("EXAMPLES", lines.map(|line| line.strip_prefix("  ").unwrap_or(line))).to_writer(&mut page)?;
    }
    closing(name(command)).to_writer(&mut page)?;
    Ok(page)
}

fn verbatim<'a>(heading: &str, lines: impl Iterator<Item = &'a str>) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", [heading]).control("nf", []).extend(lines);
    roff.control("fi", []);
    roff
}

/// What holds for every command is on faultline's own page, to which the others point.
fn closing(name: &str) -> Roff {
    let mut roff = Roff::new();
    if name != "faultline" {
        roff.control("SH", ["SEE ALSO"]).text([bold("faultline"), roman("(1)")]);
        return roff;
    }
    for (heading, entries) in [("EXIT STATUS", &EXIT_STATUSES[..]), ("ENVIRONMENT", &VARIABLES[..])] {
        roff.control("SH", [heading]);
        for &(term, meaning) in entries {
            roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
    }
    roff.control("SH", ["SEE ALSO"]).text([roman("The manual is docs/ in the source. Packages install it in")]);
    roff.text([roman("/usr/share/doc/faultline.")]);
    roff
}
