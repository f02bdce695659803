//! The driver of every text format, and the rules that they share on what is ignored, skipped and refused.
//!
//! The [`TextDecoder`] cuts the text into chunks of whole lines, which are parsed in any order, on any thread, and then
//! handed on in the order of the file. So a [`Syntax`] keeps no state from one line to the next.

mod chunk;
mod decoder;
mod endings;
mod fields;
mod ops;
mod scan;
mod vector;
mod workers;

pub(crate) use self::decoder::TextDecoder;
pub(crate) use self::endings::Endings;
pub(crate) use self::fields::{Fields, after_0x, is_hex, is_number, number};
pub(crate) use self::ops::{Op, Vocabulary};
pub(crate) use self::scan::{ANY_LENGTH, Scan, scan_lines};
use super::Sink;
use crate::MAX_LINE;
use crate::error::Flaw;

/// What a text format tells the driver.
pub(crate) trait Syntax: Send + Sync {
    /// Reads one line that is neither blank nor a comment, and stops after the record's last field.
    fn line(&self, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw>;

    /// Reads the records at the start of `text` that are spelt as tools spell them, just as [`line`](Self::line) would
    /// but quicker. Gives the bytes and the lines that it read. `radix` is the base of addresses without `0x`.
    fn quick(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64);

    fn base(&self) -> Base;

    /// Whether a line that starts like a comment is something else in this format.
    fn claims(&self, _line: &[u8]) -> bool {
        false
    }

    /// What to tell the user whose log holds no accesses.
    fn no_accesses(&self) -> Option<&'static str> {
        None
    }

    /// The length of the longest line, and what is wrong with a longer one.
    fn longest_line(&self) -> (usize, Flaw) {
        (MAX_LINE, Flaw::TooLong)
    }
}

/// The base of addresses that are written without `0x`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Hex,
    Decimal,
    /// Hexadecimal if letters occur.
    UsuallyDecimal,
    /// Found from the digits, with a warning. Where they do not tell, it is this.
    Guess(u32),
}

/// What a line that is not broken turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Record,
    /// A line that this format's tool writes besides its records.
    Banner,
    Blank,
    /// A comment or a rule.
    Comment,
    /// Plainly not a record.
    Foreign,
}

/// What follows a record's last field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tail {
    Nothing,
    /// A comment, or stray punctuation.
    Harmless,
    Words,
    /// A number or an operation, and so perhaps a column that changes what the record means.
    Column,
}

impl Tail {
    #[inline]
    pub(crate) fn of(fields: &mut Fields) -> Self {
        let rest = fields.rest();
        if rest.is_empty() {
            return Self::Nothing;
        }
        let Some(start) = rest.iter().position(u8::is_ascii_alphanumeric).filter(|_| !starts_comment(rest)) else {
            return Self::Harmless;
        };
        let word = Fields::new(&rest[start..], 16).word();
        if is_number(word) || Vocabulary::USUAL.find(word).is_some() { Self::Column } else { Self::Words }
    }
}

/// Whether a comment starts here, which may be after a record.
#[inline]
pub(crate) fn starts_comment(text: &[u8]) -> bool {
    match text {
        // `#N/A` and `#REF!` are cells in which a spreadsheet's formula failed.
        [b'#', rest @ ..] => {
            let capitals = rest.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
            capitals == 0 || !matches!(rest[capitals..], [b'!' | b'?', ..] | [b'/', b'A' | b'0', ..])
        }
        [b';', ..] | [b'/', b'/', ..] => true,
        _ => false,
    }
}

/// Whether a whole line is a comment or a rule.
#[inline]
pub(crate) fn is_comment(line: &[u8]) -> bool {
    let line = Fields::new(line, 16).rest();
    starts_comment(line) || matches!(line, [first @ (b'=' | b'-' | b'*'), second, ..] if first == second)
}

/// Reads one line by `syntax`, after the rules that all formats share.
#[inline]
pub(crate) fn classify(syntax: &dyn Syntax, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
    match fields.rest() {
        // 0x1a ends a DOS text file.
        [] | [0x1a, ..] => Ok(Line::Blank),
        line if is_comment(line) && !syntax.claims(line) => Ok(Line::Comment),
        _ => syntax.line(fields, sink),
    }
}

/// The opening of a text trace, by which its format is found.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub(crate) bytes: &'a [u8],
    /// Whether the trace ends here.
    pub(crate) whole: bool,
}

impl<'a> Sample<'a> {
    /// The lines that are not blank, each with whether it has a line end.
    /// A last line that goes on beyond the sample is left out, unless it is the only one.
    pub(crate) fn lines(self) -> impl Iterator<Item = (&'a [u8], bool)> {
        let (ended, open) = self.bytes.split_at(memchr::memrchr2(b'\n', b'\r', self.bytes).map_or(0, |end| end + 1));
        let open = (self.whole || ended.is_empty()).then_some((open, false));
        let lines = ended.split(|&byte| byte == b'\n' || byte == b'\r').map(|line| (line, true)).chain(open);
        lines.filter(|(line, _)| !Fields::new(line, 16).at_end())
    }
}
