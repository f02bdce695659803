//! The figure that a program or its load prints.

use anyhow::{Result, anyhow, ensure};
use regex_lite::{Regex, RegexBuilder};

use crate::Mistake;

/// What may follow a number. Load generators change these with the size of the figure.
const UNITS: [(&str, f64); 9] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("µs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
];

pub(super) struct Metric(Regex);

impl Metric {
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
        let regex =
            regex.map_err(|error| Mistake(format!("--metric {pattern} is not a regular expression: {error}")))?;
        let advice = "--metric needs a group around the figure, as in 'Requests/sec: *([0-9.]+)'";
        ensure!(regex.captures_len() > 1, Mistake(advice.to_owned()));
        Ok(Self(regex))
    }

    /// The first group of the last match, in the first of `outputs` that has one. An error ends a sentence about the run.
    pub(super) fn find(&self, outputs: &[&str]) -> Result<f64> {
        let found = outputs.iter().find_map(|output| self.0.captures_iter(output).last());
        let found = found.ok_or_else(|| anyhow!("printed nothing that matches --metric {}", self.0))?;
        let text = found.get(1).map_or("", |group| group.as_str());
        number(text).ok_or_else(|| anyhow!("printed {text:?} for --metric, which is not a number above 0"))
    }

    /// Whether the figure is in this line.
    pub(super) fn is_in(&self, line: &str) -> bool {
        self.0.is_match(line)
    }
}

fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let (digits, scale) =
        UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, *scale))).unwrap_or((text, 1.0));
    // A comma that does not set off thousands may be a decimal point.
    let whole = digits.trim_end().split('.').next()?;
    let has_thousands = whole.split(',').skip(1).all(|group| group.len() == 3);
    let value = digits.trim_end().replace([',', '_'], "").parse::<f64>().ok().filter(|_| has_thousands)? * scale;
    (value.is_normal() && value > 0.0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figure_is_the_first_group_of_the_last_match() {
        let metric = Metric::new(r"^rate: (\S+) (\w+)$").unwrap();
        assert_eq!(metric.find(&["no", "rate: 1 a\r\nrate: 2.5 b\r\nend", "rate: 3 c"]).unwrap(), 2.5);
        assert!(metric.find(&["rate"]).unwrap_err().to_string().contains("nothing that matches"));
        assert!(Metric::new("rate").is_err() && Metric::new("(").is_err());
    }

    #[test]
    fn units_scale_and_what_is_ambiguous_is_refused() {
        assert_eq!(["1,234.5", "12.5k", "2 ms", "1e3"].map(number), [1234.5, 12_500.0, 0.002, 1000.0].map(Some));
        assert_eq!(["12,5", "0", "-1", "inf", "NaN", "", "3 h"].map(number), [None; 7]);
    }
}
