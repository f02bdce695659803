//! What the first lines of a text trace hold, column by column.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::cells::{Cells, Separator, cell_number};
use super::names::{MAX_COLUMNS, role_in_header};
use super::{Columns, Role, Table};
use crate::decode::text::{Base, Op, Sample, Vocabulary, after_0x, is_comment, is_hex, is_number};
use crate::error::excerpt;

const SURVEYED_LINES: usize = 2000;
/// The lines by which the separator is chosen.
const JUDGED_LINES: usize = 100;
/// Titles may come before a header, and a few of them may pass for rows.
const ROWS_BEFORE_HEADER: usize = 3;
const LINES_BEFORE_HEADER: usize = 100;
const PAGE: u64 = 4096;

type Row<'a> = Vec<&'a [u8]>;

#[derive(Clone)]
pub(crate) struct Survey<'a> {
    pub(super) separator: Separator,
    /// The byte with which every line starts, if that would otherwise make them all comments.
    mark: Option<u8>,
    /// The names of the columns, or nothing.
    pub(super) header: Row<'a>,
    /// Whether those are the keys of `key=value` cells, and whether a column has several keys.
    is_keyed: bool,
    pub(super) has_mixed_keys: bool,
    /// The lines that could be records.
    pub(super) rows: Vec<Row<'a>>,
    pub(super) columns: Vec<Column<'a>>,
}

/// The cells of one column that are not empty.
#[derive(Clone, Default)]
pub(super) struct Column<'a> {
    pub(super) cells: Vec<&'a [u8]>,
    /// Those that are numbers.
    pub(super) values: Vec<u64>,
    /// Whether they are surely hexadecimal: by `0x`, a letter or padding.
    pub(super) is_hex: bool,
    /// Whether that goes for numbers without `0x`.
    is_bare_hex: bool,
}

/// How much a column looks like addresses, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Look {
    NoNumbers,
    Small,
    /// Large, but never falling, as cycles are.
    Rising,
    SmallHex,
    Large,
    LargeHex,
}

impl<'a> Survey<'a> {
    /// The survey of `sample` by the separator that makes most sense of it.
    pub(crate) fn of(sample: Sample<'a>) -> Self {
        let delimiters = b":|;,\t".map(Separator::Delimiter);
        let merit = |&separator: &Separator| Self::by(sample, separator, JUDGED_LINES).merit();
        // Of equals, the last wins.
        let separators = delimiters.into_iter().chain([Separator::BlanksOrCommas, Separator::Blanks]);
        Self::by(sample, separators.max_by_key(merit).unwrap_or(Separator::Blanks), SURVEYED_LINES)
    }

    /// The survey of `sample` as the known formats would split it, unless this one is that.
    pub(crate) fn by_blanks(&self, sample: Sample<'a>) -> Option<Self> {
        (self.separator != Separator::Blanks).then(|| Self::by(sample, Separator::Blanks, SURVEYED_LINES))
    }

    /// This survey with a comment for its header, if one before the first line names each column.
    pub(crate) fn headed_by_comment(&self, sample: Sample<'a>) -> Option<Self> {
        let comments = sample.lines().map(|(line, _)| line).take_while(|line| is_comment(line));
        let readings = comments.filter(|_| self.header.is_empty()).flat_map(|line| {
            let names = &line[line.iter().position(u8::is_ascii_alphanumeric).unwrap_or(line.len())..];
            [Separator::Delimiter(b','), Separator::BlanksOrCommas, self.separator]
                .map(|separator| Cells::new(names, separator).take(MAX_COLUMNS).collect::<Row>())
        });
        let is_header = |names: &Row| {
            let is_address = |index: &usize| role_in_header(names[*index]) == Some(Role::Address);
            self.widths(0).is_some_and(|(usual, most)| names.len() == usual || names.len() == most)
                && names.iter().flat_map(|name| role_in_header(name)).count() > 1
                && (0..names.len()).find(is_address).is_some_and(|index| self.look(index) > Look::NoNumbers)
        };
        readings.filter(is_header).last().map(|header| Self { header, ..self.clone() })
    }

    /// The cells of the widest line, each after its number.
    pub(crate) fn numbered_cells(&self) -> String {
        const SHOWN: usize = 16;
        let widest = self.rows.iter().min_by_key(|row| Reverse(filled_width(row))).map_or(&[][..], |row| row);
        let cells = widest.iter().zip(1..).take(SHOWN).map(|(cell, number)| format!("{number} \"{}\"", excerpt(cell)));
        cells.chain((widest.len() > SHOWN).then(|| "…".to_owned())).collect::<Vec<_>>().join(", ")
    }

    /// How much sense the separator makes of the lines; more is better. Blanks split any text into something, so a
    /// delimiter that makes a proper table of it comes first.
    fn merit(&self) -> (bool, bool, bool, usize, bool) {
        let is_named = self.names_address()
            && !self.is_keyed
            && (self.header.len() > 1 || !self.header[0].iter().any(|byte| b" \t,;|:".contains(byte)));
        let cells = self.rows.iter().flatten().filter(|cell| !cell.is_empty());
        let sensible = cells.clone().filter(|cell| cell_number(cell, 16).is_some() || is_op(cell)).count();
        let is_even = self.rows.windows(2).all(|pair| pair[0].len() == pair[1].len());
        let is_delimited = match self.separator {
            // Tabs are mostly just blanks, unless some cells between them are empty.
            Separator::Delimiter(b'\t') => {
                let has_gaps = self.columns.iter().any(|column| (1..self.rows.len()).contains(&column.cells.len()));
                self.columns.len() > 1 && (is_named || is_even && has_gaps)
            }
            Separator::Delimiter(delimiter) => self.columns.len() > 1 || is_named && delimiter == b',',
            _ => false,
        };
        let has_ops = self.columns.iter().any(|column| column.mostly(is_op));
        let is_table = is_delimited && (is_named || is_even && has_ops && 2 * sensible > cells.count());
        (!self.rows.is_empty(), is_named, is_table, sensible, is_delimited)
    }

    fn by(sample: Sample<'a>, separator: Separator, most_lines: usize) -> Self {
        let first = sample.lines().next().map(|(line, _)| line[0]);
        let mark = first.filter(|&first| b"#;".contains(&first) && sample.lines().all(|(line, _)| line[0] == first));
        let (header, rows, columns) = Default::default();
        let mut survey = Self { separator, mark, header, is_keyed: false, has_mixed_keys: false, rows, columns };
        let (mut named, mut unnamed, mut other_lines, mut keys) = (None, None, 0, Vec::new());
        for (line, has_end) in sample.lines().filter(|(line, _)| mark.is_some() || !is_comment(line)) {
            let (row_keys, mut row): (Row, Row) = Cells::new(line, separator).with_keys().take(MAX_COLUMNS).unzip();
            let is_cut = !has_end && survey.rows.last().is_some_and(|last| row.len() < last.len());
            if !row.iter().any(|cell| cell.first().is_some_and(u8::is_ascii_digit) || is_number(cell)) {
                row.truncate(filled_width(&row));
                other_lines += 1;
                if other_lines < LINES_BEFORE_HEADER
                    && survey.rows.len() <= ROWS_BEFORE_HEADER
                    && names_address(&row)
                    && (named.is_none() || survey.rows.is_empty())
                {
                    named = Some((row, survey.rows.len()));
                } else if survey.rows.is_empty() {
                    unnamed = Some((row, 0));
                }
            } else if !is_cut && could_be_record(&row) {
                survey.rows.push(row);
                keys.push(row_keys);
            } else {
                other_lines += 1;
            }
            if survey.rows.len() == most_lines || other_lines == 2 * most_lines {
                break;
            }
        }
        let header = [named, unnamed].into_iter().flatten().find(|(header, at)| survey.is_headed_by(header, *at));
        if let Some((header, rows_before)) = header {
            survey.header = header;
            survey.rows.drain(..rows_before);
        } else {
            survey.name_by_keys(keys);
        }
        let width = survey.rows.iter().map(|row| filled_width(row)).max().unwrap_or(0).max(survey.header.len());
        // A cell beyond a delimited header is a slip, such as a thousands comma, and no column.
        let is_bounded = matches!(separator, Separator::Delimiter(_)) && survey.names_address() && !survey.is_keyed;
        let width = if is_bounded { survey.header.len() } else { width };
        survey.columns = (0..width).map(|index| survey.column_where(index, |_| true)).collect();
        survey
    }

    /// Takes the keys of the commonest kind of line for the header, if most lines have keys.
    fn name_by_keys(&mut self, mut keys: Vec<Row<'a>>) {
        keys.retain(|row| filled_width(row) > 0);
        keys.sort_unstable();
        let usual = keys.chunk_by(|one, next| one == next).max_by_key(|same| same.len());
        if let Some(usual) = usual.filter(|_| 2 * keys.len() > self.rows.len()) {
            self.header = usual[0].clone();
            self.is_keyed = true;
            self.has_mixed_keys = keys.iter().any(|row| row.iter().zip(&usual[0]).any(|(key, usual)| key != usual));
        }
    }

    /// The usual and the greatest number of cells, in the rows from `first` on.
    fn widths(&self, first: usize) -> Option<(usize, usize)> {
        let mut widths: Vec<usize> = self.rows[first..].iter().map(|row| filled_width(row)).collect();
        widths.sort_unstable();
        Some((*widths.get(widths.len() / 2)?, *widths.last()?))
    }

    /// Whether `header` has a name for each cell of the rows from `first` on.
    fn is_headed_by(&self, header: &[&[u8]], first: usize) -> bool {
        let is_delimited = matches!(self.separator, Separator::Delimiter(_));
        match self.widths(first) {
            // Between blanks, a name of two words would shift those after it.
            Some((usual, most)) if !is_delimited || !names_address(header) => {
                (header.len() == usual || header.len() == most) && (usual > 1 || names_address(header))
            }
            // A delimiter that only the header has is none.
            Some((_, most)) => {
                (most > 1 || header.len() == 1)
                    && self.rows[first..].iter().any(|row| filled_width(row) <= header.len())
            }
            None => {
                first == 0
                    && is_delimited
                    && names_address(header)
                    && header.iter().flat_map(|name| role_in_header(name)).count() > 1
            }
        }
    }

    pub(crate) fn names_address(&self) -> bool {
        names_address(&self.header)
    }

    /// Column `index` of the rows that `keep` accepts.
    pub(super) fn column_where(&self, index: usize, keep: impl Fn(&[&[u8]]) -> bool) -> Column<'a> {
        let cells = self.rows.iter().filter(|row| keep(row)).filter_map(|row| row.get(index).copied());
        let cells: Vec<&[u8]> = cells.filter(|cell| !cell.is_empty()).collect();
        let numbers = || cells.iter().copied().filter(|cell| is_number(cell));
        let shows_hex = |cell: &[u8]| matches!(cell, [b'0', _, ..]) || cell.iter().any(u8::is_ascii_alphabetic);
        let is_bare_hex = numbers().any(|cell| after_0x(cell).is_none() && shows_hex(cell));
        let radix = if is_bare_hex { 16 } else { 10 };
        let values =
            cells.iter().filter(|cell| is_number(cell) || !is_hex(cell)).filter_map(|cell| cell_number(cell, radix));
        Column { values: values.collect(), is_hex: numbers().any(shows_hex), is_bare_hex, cells }
    }

    /// Column `index` of the rows whose operation, in column `op`, is no fetch. Instructions have any length.
    pub(super) fn data_column(&self, index: usize, op: Option<usize>) -> Column<'a> {
        let is_fetch = |row: &[&[u8]]| op.and_then(|op| Vocabulary::USUAL.find(row.get(op)?)) == Some(Op::Fetch);
        self.column_where(index, |row| !is_fetch(row))
    }

    /// Column `index`, which may be empty.
    pub(super) fn column(&self, index: usize) -> &Column<'a> {
        static EMPTY: Column = Column { cells: Vec::new(), values: Vec::new(), is_hex: false, is_bare_hex: false };
        self.columns.get(index).unwrap_or(&EMPTY)
    }

    pub(super) fn look(&self, index: usize) -> Look {
        let column = self.column(index);
        match (column.median() >= PAGE, column.is_hex) {
            _ if 2 * column.values.len() <= self.rows.len() => Look::NoNumbers,
            (true, true) if !column.is_padded_clock() => Look::LargeHex,
            (true, true) => Look::Rising,
            (true, false) if column.values.is_sorted() => Look::Rising,
            (true, false) => Look::Large,
            (false, true) => Look::SmallHex,
            (false, false) => Look::Small,
        }
    }

    /// Whether the numbers in column `sizes`, in `radix`, nearly always divide the address beside them, up to 8.
    pub(super) fn is_aligned_to(&self, addresses: usize, sizes: usize, radix: u32) -> bool {
        let address_radix = if self.column(addresses).is_hex { 16 } else { 10 };
        let is_aligned = |row: &Row| {
            let (address, size) =
                (cell_number(row.get(addresses)?, address_radix)?, cell_number(row.get(sizes)?, radix)?);
            size.is_power_of_two().then(|| address.is_multiple_of(size.min(8)))
        };
        let is_data = |row: &&Row| !row.iter().any(|cell| Vocabulary::USUAL.find(cell) == Some(Op::Fetch));
        let found: Vec<bool> = self.rows.iter().filter(is_data).filter_map(is_aligned).collect();
        5 * found.iter().filter(|&&is_aligned| is_aligned).count() >= 4 * found.len()
    }

    /// Whether any column has large numbers that are not just a clock.
    pub(crate) fn has_addresses(&self) -> bool {
        (0..self.columns.len()).any(|index| self.look(index) >= Look::Large)
    }

    /// Whether the lines are Ramulator 2's `R 0,1,3,0,1003,24`: a channel, a rank, banks, a row and a column.
    pub(crate) fn has_coordinates(&self) -> bool {
        let are_coordinates = |cell: &[u8]| {
            let parts: Vec<&[u8]> = cell.split(|&byte| byte == b',').collect();
            let are_thousands = parts[1..].iter().all(|part| part.len() == 3);
            parts.len() >= 4
                && !are_thousands
                && parts.iter().all(|part| part.len() <= 6 && part.iter().all(u8::is_ascii_digit))
        };
        self.columns.len() == 2 && self.column(0).mostly(is_op) && self.column(1).mostly(are_coordinates)
    }

    /// A reader for this trace, whose columns have the roles that `columns` names.
    pub(crate) fn table(&self, columns: &Columns) -> Table {
        let roles = columns.roles();
        let column = |role| self.column(roles.iter().position(|&found| found == role).unwrap_or(usize::MAX));
        let has_codes = column(Role::Op).mostly(|cell| Vocabulary::CODES.find(cell).is_some());
        let (address, is_delimited) = (column(Role::Address), matches!(self.separator, Separator::Delimiter(_)));
        let has_points = !address.is_bare_hex && address.cells.iter().any(|cell| cell.contains(&b'.'));
        let value = column(Role::Value);
        let values_are_bare = !value.cells.iter().any(|cell| after_0x(cell).is_some());
        let names = |is_wanted: bool| self.header.iter().filter(|_| is_wanted).map(|name| name.to_vec()).collect();
        Table {
            separator: self.separator,
            base: if has_points { Base::Decimal } else { Base::Guess(if is_delimited { 10 } else { 16 }) },
            value_radix: if value.is_bare_hex || address.is_bare_hex && values_are_bare { 16 } else { 10 },
            header: names(!self.is_keyed),
            keys: names(self.is_keyed),
            mark: self.mark,
            ..Table::new(&roles, if has_codes { Vocabulary::CODES } else { Vocabulary::USUAL })
        }
    }
}

impl Column<'_> {
    /// Whether more than half of the cells pass `test`.
    pub(super) fn mostly(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        2 * self.cells.iter().filter(|cell| test(cell)).count() > self.cells.len()
    }

    /// Whether it is a clock, and only its leading zeros speak for hexadecimal.
    fn is_padded_clock(&self) -> bool {
        self.is_clock() && self.cells.iter().all(|cell| cell.iter().all(u8::is_ascii_digit))
    }

    /// Whether it seldom falls, as a clock does that is restarted or shared by several threads.
    pub(super) fn is_clock(&self) -> bool {
        let falls = self.values.windows(2).filter(|pair| pair[1] < pair[0]).count();
        self.values.len() >= 16 && 6 * falls < self.values.len()
    }

    /// Whether most steps go forward by the length of an instruction.
    pub(super) fn runs_like_code(&self) -> bool {
        let steps = self.values.windows(2).filter(|pair| (1..16).contains(&pair[1].wrapping_sub(pair[0]))).count();
        steps > 0 && 2 * steps + 1 >= self.values.len()
    }

    /// The share of the numbers that are multiples of `bytes`.
    pub(super) fn share_aligned(&self, bytes: u64) -> f64 {
        self.values.iter().filter(|value| value.is_multiple_of(bytes)).count() as f64 / self.values.len().max(1) as f64
    }

    /// From the least number to the greatest.
    pub(super) fn span(&self) -> u64 {
        self.max() - self.values.iter().copied().min().unwrap_or(0)
    }

    pub(super) fn median(&self) -> u64 {
        let (mut values, middle) = (self.values.clone(), self.values.len() / 2);
        if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
    }

    pub(super) fn max(&self) -> u64 {
        self.values.iter().copied().max().unwrap_or(0)
    }

    pub(super) fn distinct(&self) -> usize {
        self.cells.iter().collect::<BTreeSet<_>>().len()
    }

    /// The share of the cells that, in `radix`, are a power of two up to a page, as sizes are.
    pub(super) fn share_of_sizes(&self, radix: u32) -> f64 {
        let is_size =
            |cell: &&&[u8]| cell_number(cell, radix).is_some_and(|size| size.is_power_of_two() && size <= PAGE);
        self.cells.iter().filter(is_size).count() as f64 / self.cells.len().max(1) as f64
    }

    /// Whether the column is plainly of decimal sizes. Ones and twos alone could be the numbers of cores.
    pub(super) fn has_sizes(&self) -> bool {
        self.share_of_sizes(10) >= 0.9 && self.max() >= 4 && self.median() <= 256
    }
}

pub(super) fn is_op(cell: &[u8]) -> bool {
    Vocabulary::USUAL.find(cell).is_some()
}

fn names_address(row: &[&[u8]]) -> bool {
    row.iter().any(|name| role_in_header(name) == Some(Role::Address))
}

fn filled_width(row: &[&[u8]]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// Tells rows from prose that has a number in it.
fn could_be_record(row: &[&[u8]]) -> bool {
    let starts_as_number = |cell: &[u8]| cell.first().is_some_and(u8::is_ascii_digit) || is_number(cell);
    let numbers = row.iter().filter(|cell| starts_as_number(cell)).count();
    2 * numbers >= row.iter().filter(|cell| !cell.is_empty()).count()
        || row.iter().any(|cell| cell.len() >= 5 && is_number(cell) || is_op(cell))
}
