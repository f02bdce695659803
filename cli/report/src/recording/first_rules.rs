//! A first rules file, drawn from a recording.

use faultline_account::names::bare_name;
use faultline_account::{Group, Row};

use super::report::Report;

/// How many functions a first rules file names at most, and the least part of the samples for one.
const MOST_OFFERED: usize = 5;
const LEAST_OFFERED_PART: u64 = 50;

impl Report<'_> {
    /// A rules file with a phase for each of the hottest functions that no rule matched, if there are any.
    pub fn first_rules(&self) -> Option<String> {
        let unmatched = self.rules.iter().find(|used| used.rule.is_none())?;
        let is_hot = |samples: u64| samples > 1 && samples >= self.samples.user / LEAST_OFFERED_PART;
        let hot = unmatched.functions.iter().filter(|named| is_hot(named.samples) && named.name != "[unknown]");
        // A pattern's length is limited, and `*` stands for the rest.
        let tables = hot.take(MOST_OFFERED).map(|named| {
            let head = &named.name[..named.name.floor_char_boundary(200)];
            let pattern = head.replace(char::is_control, "?") + if head == named.name { "" } else { "*" };
            format!(
                "[[phase]]\nname = \"{}\"\nfunctions = [{}]\n",
                phase_name(named.name),
                serde_json::Value::from(pattern)
            )
        });
        tables.reduce(|file, table| format!("{file}\n{table}"))
    }
}

/// A valid name for the phase of `function`: `step` for `emu::Cpu<u8>::step`.
fn phase_name(function: &str) -> String {
    let name = bare_name(function).to_lowercase();
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_");
    name.truncate(24);
    if name.is_empty() || Row::named(&name).group() != Group::User { format!("my_{name}") } else { name }
}
