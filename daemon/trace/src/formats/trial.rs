//! How one text format fares on the first lines of a trace.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Format;
use crate::ReadOptions;
use crate::decode::Sink;
use crate::decode::text::{Base, Endings, Fields, Line, Sample, Syntax, Tail, classify, number};

/// A trial ends once it has read this many records, broken or not.
const TRIAL_RECORDS: usize = 2000;
/// So many records are no accident.
const MANY: usize = 16;

pub(super) struct Trial<'a> {
    pub(super) format: Format,
    pub(super) syntax: Arc<dyn Syntax>,
    /// Records with nothing after them, and with something.
    exact: usize,
    loose: usize,
    /// The loose records that are followed by what may be a column.
    with_column: usize,
    /// The bytes after the loose records.
    left_over: usize,
    banners: usize,
    broken: usize,
    foreign: usize,
    pub(super) addresses: Vec<&'a [u8]>,
    pub(super) endings: Endings,
}

impl<'a> Trial<'a> {
    pub(super) fn run(
        format: Format,
        syntax: Arc<dyn Syntax>,
        radix: u32,
        sample: Sample<'a>,
        options: &ReadOptions,
    ) -> Self {
        let mut trial = Self {
            format,
            syntax,
            exact: 0,
            loose: 0,
            with_column: 0,
            left_over: 0,
            banners: 0,
            broken: 0,
            foreign: 0,
            addresses: Vec::new(),
            endings: Endings::default(),
        };
        let mut sink = Sink::new(options);
        sink.keep_uncut();
        for (line, has_end) in sample.lines() {
            let mut fields = Fields::new(line, radix);
            match classify(&*trial.syntax, &mut fields, &mut sink) {
                Ok(Line::Record) => trial.add_record(line, has_end, &mut fields),
                Ok(Line::Banner) => trial.banners += 1,
                Ok(Line::Blank | Line::Comment) => {}
                // It will be dropped as unfinished.
                _ if !has_end && trial.records() > 0 => {}
                Ok(Line::Foreign) => trial.foreign += 1,
                Err(_) => trial.broken += 1,
            }
            if trial.records() + trial.broken == TRIAL_RECORDS {
                break;
            }
        }
        trial
    }

    fn add_record(&mut self, line: &'a [u8], has_end: bool, fields: &mut Fields<'a>) {
        let tail = Tail::of(fields);
        *(if tail == Tail::Nothing { &mut self.exact } else { &mut self.loose }) += 1;
        self.with_column += usize::from(tail == Tail::Column);
        self.left_over += fields.rest().len();
        self.addresses.push(fields.address_text());
        if has_end {
            self.endings.add(line);
        }
    }

    pub(super) fn records(&self) -> usize {
        self.exact + self.loose
    }

    pub(super) fn address_values(&self, radix: u32) -> impl Iterator<Item = u64> {
        self.addresses.iter().filter_map(move |text| number(text, radix))
    }

    /// A format that explains whole lines beats one that explains their starts. One that finds no record is
    /// still likelier for knowing the banners, or for seeing a broken record.
    pub(super) fn score(&self) -> (usize, Reverse<usize>, usize, Reverse<usize>) {
        (2 * self.exact + self.loose, Reverse(self.left_over), self.banners, Reverse(self.foreign))
    }

    /// Whether a tool's own syntax fits so well that no other needs a trial.
    pub(super) fn is_decisive(&self) -> bool {
        self.exact >= MANY && self.exact > 4 * (self.loose + self.broken + self.foreign)
    }

    /// Whether most records go on with a column that the format does not know.
    pub(super) fn leaves_a_column(&self) -> bool {
        2 * self.with_column > self.records()
    }

    /// Any long text has a few lines that pass for records, so they must be many or a good share.
    pub(super) fn convinces(&self, sample: Sample) -> bool {
        let evidence = 10 * (self.exact + self.banners) + 2 * self.loose;
        let lone_broken_record = self.foreign == 0 && (1..=2).contains(&self.broken);
        self.exact >= MANY.max(self.broken)
            || !is_binary(sample.bytes) && (evidence > self.foreign + self.broken || lone_broken_record)
    }

    /// Inferred columns are made to fit some of the lines, so they must fit most.
    pub(super) fn is_mostly_read(&self, sample: Sample) -> bool {
        !is_binary(sample.bytes)
            && self.records() > self.broken
            && 2 * self.records() > self.broken + self.foreign
            && (self.records() >= MANY || self.records() > self.foreign)
    }

    /// Whether these inferred columns explain so much more than a named format that it is not that.
    pub(super) fn outdoes(&self, named: &Self) -> bool {
        let enough = if named.records() == 0 { 1 } else { (2 * named.records()).max(named.records() + 2) };
        self.records() >= enough && self.records() + self.banners > named.records() + named.banners
    }

    /// Whether the trace could as well be in this other format, perhaps with one line broken.
    pub(super) fn rivals(&self, best: &Self, options: &ReadOptions) -> bool {
        let ruled_out = self.syntax.base() == Base::Decimal && options.radix == Some(16);
        self.format != best.format
            && !ruled_out
            && self.records() > 0
            && self.records() + 1 >= best.records()
            && self.left_over <= best.left_over
    }
}

/// A stray control character in a program's output does not make its log binary.
pub(super) fn is_binary(sample: &[u8]) -> bool {
    100 * sample.iter().filter(|&&byte| byte < b'\t').count() > sample.len()
}
