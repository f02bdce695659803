//! Numbers and users' text, as a person reads them.

mod shell;

pub use self::shell::{shell_line, shell_word};

/// What stands for a value that was not measured.
pub const UNKNOWN: &str = "–";

/// `text` with control and direction characters escaped, so that it stays text on a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A count with thousands separators: `524,288`.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let mut shown = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            shown.push(',');
        }
        shown.push(digit);
    }
    shown
}

/// A count with its noun: `1 fault`, `1,000 faults`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A large quantity to three figures: `950`, `30.0 M`.
pub fn quantity(value: f64) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G", "T"])
}

/// A size to three figures: `512 B`, `2.00 GiB`.
pub fn bytes(value: u64) -> String {
    scaled(value as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"])
}

/// A length of time to three figures: `38 ns`, `2.60 µs`, `4.10 s`.
pub fn duration(ns: u64) -> String {
    scaled(ns as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// `part` of `whole` to a tenth of a percent, or [`UNKNOWN`] of nothing.
pub fn percent(part: u64, whole: u64) -> String {
    known((whole > 0).then(|| 100.0 * part as f64 / whole as f64), |share| format!("{share:.1}%"))
}

/// `value` as `show` writes it, or [`UNKNOWN`].
pub fn known<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit]).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_figures() {
        assert_eq!(count(524_288), "524,288");
        assert_eq!(quantity(950.0), "950");
        assert_eq!(quantity(30e6), "30.0 M");
        assert_eq!(bytes(2 << 30), "2.00 GiB");
        assert_eq!(duration(999_900), "1.00 ms");
        assert_eq!(duration(3_600_000_000_000), "3600 s");
        assert_eq!(known(None, duration), UNKNOWN);
    }

    #[test]
    fn users_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}
