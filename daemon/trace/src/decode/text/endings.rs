//! Whether a last line that has no line end is whole. Editors leave such lines, and so does a tracer that is killed,
//! and `r 7b03` is a valid record whether or not it was going to be `r 7b034dd4`. So it is held against the others.

use std::collections::BTreeMap;

/// So many records show which shapes a trace's lines have.
const MANY: usize = 16;
/// A field that is this wide in every record is padded.
const PADDED: usize = 6;

/// How the records of a sample end, by their number of words.
#[derive(Default)]
pub(crate) struct Endings(BTreeMap<usize, LastWords>);

struct LastWords {
    count: usize,
    shortest: usize,
    longest: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Whole,
    /// Some records end so, and others go on.
    Unsure,
    Cut,
}

impl Endings {
    pub(crate) fn add(&mut self, record: &[u8]) {
        let (words, length) = shape(record);
        let last = self.0.entry(words).or_insert(LastWords { count: 0, shortest: length, longest: length });
        *last =
            LastWords { count: last.count + 1, shortest: last.shortest.min(length), longest: last.longest.max(length) };
    }

    pub(super) fn judge(&self, record: &[u8]) -> Ending {
        let (words, length) = shape(record);
        let are_many = self.0.values().map(|last| last.count).sum::<usize>() >= MANY;
        let others_go_on = are_many && self.0.range(words + 1..).next().is_some();
        let Some(last) = self.0.get(&words) else { return if others_go_on { Ending::Cut } else { Ending::Whole } };
        let is_padded = last.count > 1 && last.shortest == last.longest && last.shortest >= PADDED;
        if length < last.shortest && (last.count >= MANY || is_padded) {
            Ending::Cut
        } else if others_go_on || are_many && length < last.longest {
            Ending::Unsure
        } else {
            Ending::Whole
        }
    }
}

/// The number of words in `line`, and the length of the last.
fn shape(line: &[u8]) -> (usize, usize) {
    let words = line.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.fold((0, 0), |(count, _), word| (count + 1, word.len()))
}
