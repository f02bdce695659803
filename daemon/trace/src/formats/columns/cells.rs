//! Splits a line into cells, and reads the numbers in them.

use std::cell::RefCell;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::survey::is_op;
use crate::decode::text::{Fields, is_number, number, starts_comment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    /// Any run of spaces and tabs.
    Blanks,
    /// Any run of spaces, tabs and commas.
    BlanksOrCommas,
    /// One such byte, by the rules of CSV.
    Delimiter(u8),
}

/// The cells of one line, without quotes, brackets, a closing colon or a `key=` before them.
#[derive(Clone)]
pub(super) struct Cells<'a> {
    /// `None` after the last cell.
    rest: Option<&'a [u8]>,
    separator: Separator,
    is_first: bool,
    /// DRAMSys may put a request's length in brackets after the cycle. That is no cell, since other lines lack it.
    pub(super) burst: Option<u64>,
    /// The key of the last cell, or nothing.
    pub(super) key: &'a [u8],
}

impl<'a> Cells<'a> {
    pub(super) fn new(line: &'a [u8], separator: Separator) -> Self {
        Self { rest: Some(line), separator, is_first: true, burst: None, key: &[] }
    }

    /// The cells that are left, each after its key.
    pub(super) fn with_keys(mut self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        std::iter::from_fn(move || self.next().map(|cell| (self.key, cell)))
    }

    /// What is left of the line, unless that is only empty cells.
    pub(super) fn rest(&self) -> &'a [u8] {
        let is_delimited = matches!(self.separator, Separator::Delimiter(_));
        self.rest.filter(|_| !is_delimited || self.clone().any(|cell| !cell.is_empty())).unwrap_or_default()
    }

    fn between_blanks(&mut self, rest: &'a [u8]) -> Option<&'a [u8]> {
        let commas = self.separator == Separator::BlanksOrCommas;
        let mut fields = Fields::new(rest, 16);
        while commas && fields.eat(b',') {}
        let rest = fields.rest();
        if rest.is_empty() || !self.is_first && starts_comment(rest) {
            return None;
        }
        let ends = |at: &usize| match rest[*at..] {
            [b' ' | b'\t' | 0x0b | 0x0c | 0x1b, ..] | [0xc2, 0xa0, ..] => true,
            [byte, ..] => commas && byte == b',',
            [] => true,
        };
        let (cell, after) = rest.split_at((1..rest.len()).find(ends).unwrap_or(rest.len()));
        let mut ahead = Fields::new(after, 16);
        if self.is_first && cell.ends_with(b":") && ahead.eat(b'(') {
            self.burst = number(ahead.word(), 10).filter(|_| ahead.eat(b')'));
        }
        self.rest = Some(if self.is_first && self.burst.is_some() { ahead.rest() } else { after });
        Some(cell)
    }

    fn delimited(&mut self, rest: &'a [u8], delimiter: u8) -> &'a [u8] {
        thread_local! {
            /// Building a reader costs as much as reading hundreds of lines.
            static READER: RefCell<Option<(u8, Reader)>> = const { RefCell::new(None) };
        }
        READER.with_borrow_mut(|reader| {
            reader.take_if(|(built_for, _)| *built_for != delimiter);
            let (_, reader) =
                reader.get_or_insert_with(|| (delimiter, ReaderBuilder::new().delimiter(delimiter).build()));
            reader.reset();
            let (mut length, mut unquoted) = (0, [0; 64]);
            while length < rest.len() {
                let (result, read, _) = reader.read_field(&rest[length..], &mut unquoted);
                length += read;
                if let ReadFieldResult::Field { .. } = result {
                    self.rest = Some(&rest[length..]);
                    return &rest[..length - 1];
                }
            }
            self.rest = None;
            rest
        })
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let cell = match self.separator {
            Separator::Delimiter(delimiter) => {
                let cell = self.delimited(self.rest?, delimiter);
                self.rest = self.rest.filter(|_| !ends_record(cell));
                cell
            }
            _ => self.between_blanks(self.rest?)?,
        };
        self.is_first = false;
        let content;
        (self.key, content) = split_key(trim(cell));
        Some(content)
    }
}

/// Whether a comment starts in `cell` after a number or an operation, so that later delimiters are part of it.
fn ends_record(cell: &[u8]) -> bool {
    let starts_at = |at: &usize| cell[at - 1].is_ascii_whitespace() && starts_comment(&cell[*at..]);
    let Some(start) = (1..cell.len()).find(starts_at).filter(|_| !cell.contains(&b'"')) else { return false };
    let last_word = cell[..start].trim_ascii_end().rsplit(|byte| !byte.is_ascii_alphanumeric()).next();
    last_word.is_some_and(|word| is_number(word) || is_op(word))
}

/// The two sides of `key=value`, or nothing and the whole cell.
fn split_key(cell: &[u8]) -> (&[u8], &[u8]) {
    let (key, rest) =
        cell.split_at(cell.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count());
    match rest {
        [b'=', value @ ..] if key.first().is_some_and(u8::is_ascii_alphabetic) => (key, trim(value)),
        _ => (&[], cell),
    }
}

/// `cell` without what is around its content: blanks, quotes, brackets, stray marks, a colour code or a comment.
fn trim(mut cell: &[u8]) -> &[u8] {
    if cell.iter().all(u8::is_ascii_alphanumeric) {
        return cell;
    }
    cell = Fields::new(cell, 16).rest();
    while let [b'"' | b'\'' | b'(' | b'[' | b' ', rest @ ..] = cell {
        cell = rest;
    }
    let is_cut = |at: &usize| {
        cell[*at] == 0x1b || starts_comment(&cell[*at..]) && !matches!(cell[*at..], [b';', b'0'..=b'9', ..])
    };
    cell = &cell[..(1..cell.len()).find(is_cut).unwrap_or(cell.len())];
    let (content, marks) = cell.split_at(cell.iter().rposition(u8::is_ascii_alphanumeric).map_or(0, |last| last + 1));
    if String::from_utf8_lossy(marks).chars().any(char::is_alphanumeric) { cell } else { content }
}

/// `cell` as a number: hexadecimal after `0x`, else in `radix`. A decimal one may be as a spreadsheet writes it, `64.0`
/// or `1.39440E+05`, provided that none of its digits was rounded away.
pub(super) fn cell_number(cell: &[u8], radix: u32) -> Option<u64> {
    number(cell, radix).or_else(|| {
        let (whole, rest) = std::str::from_utf8(cell).ok().filter(|_| radix == 10)?.split_once('.')?;
        let (fraction, places) = match rest.split_once(['e', 'E']) {
            Some((fraction, exponent)) => (fraction, exponent.parse().ok()?),
            // Three places could be thousands.
            None => (Some(rest).filter(|rest| rest.len() < 3)?, 0),
        };
        let (more, zeros) = fraction.split_at_checked(places)?;
        zeros.bytes().all(|digit| digit == b'0').then(|| format!("{whole}{more}").parse().ok())?
    })
}
