//! What the account shows, in a few lines, and what to try next.
//!
//! Each line must be true of this run, and each command in it must be able to give an answer on this host.

mod program;
mod replay;

use faultline_account::text::{bytes, printable};
use faultline_account::{Basis, FaultKind, Group, Row};

use super::{StatText, Work};

/// Repeats make the headline if they are this share of the faults, and so many that start-up cannot explain them.
const NOTABLE_REPEATS: (f64, u64) = (0.25, 1000);

impl StatText<'_> {
    /// The headline, if there is one, and then the advice. It is empty if nothing was measured.
    pub fn findings(&self) -> Vec<String> {
        let work = Work::of(self.measurement);
        let advice = match work.largest() {
            _ if work.is_program() => self.program_advice(work),
            Some(row) => vec![self.replay_advice(row)],
            None => Vec::new(),
        };
        self.repeats().into_iter().chain(advice).collect()
    }

    fn repeats(&self) -> Option<String> {
        let faults = &self.measurement.faults;
        let share = faults.share_of(FaultKind::Repeat);
        if share < NOTABLE_REPEATS.0 || faults.repeat? < NOTABLE_REPEATS.1 {
            return None;
        }
        let about = if faults.kinds.get(&FaultKind::Repeat)?.basis == Basis::Estimated { "An estimated " } else { "" };
        let held = self.program.and_then(|program| program.peak_resident_bytes);
        let sizes = match (faults.anonymous_bytes, held) {
            (Some(all), Some(held)) if all > held => format!(": {} was faulted in to hold {}", bytes(all), bytes(held)),
            _ => {
                faults.repeat_bytes.map(|again| format!(": {} was faulted in again", bytes(again))).unwrap_or_default()
            }
        };
        Some(format!("{about}{:.0}% of the faults are repeats{sizes}.", 100.0 * share))
    }

    /// Where to see what is in a row: further down in a report, or else in a recording of `target`.
    fn look_inside(&self, finding: &str, target: &str) -> String {
        match self.is_recorded {
            true => format!("{finding} The functions below show what is in it."),
            false => format!("{finding} To see what is in it: faultline record -o run.rec {target}"),
        }
    }
}

/// Advice for the rows that say more of the measuring than of what was measured.
fn about_measuring(row: &Row) -> Option<&'static str> {
    match row {
        Row::Probe => {
            Some("Measuring leads, since events are dense. Take times from faultline compare, which runs unprobed.")
        }
        Row::Unexplained => Some("Most of the time is unexplained. Try a longer run, and: faultline doctor"),
        _ => None,
    }
}

const KERNEL_UNSEEN: &str = "The kernel leads. To see what it did, get the eBPF probes: faultline doctor";

/// Whether a word was not UTF-8, so that a command made from its text would name something else.
fn has_lost_bytes(word: &str) -> bool {
    word.contains(char::REPLACEMENT_CHARACTER)
}

fn leads(row: &Row) -> String {
    format!("The {} {} leads.", if row.group() == Group::User { "phase" } else { "row" }, printable(row.key()))
}

#[cfg(test)]
mod tests;
