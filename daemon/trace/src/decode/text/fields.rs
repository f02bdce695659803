//! A cursor over the fields of one line. Blanks before a field are skipped, and letter case never matters.

use crate::error::Flaw;

/// No word of so many letters is all of `a` to `f`.
const LONGER_THAN_PROSE: usize = 7;

#[derive(Clone)]
pub(crate) struct Fields<'a> {
    line: &'a [u8],
    rest: &'a [u8],
    /// The base of addresses without `0x`.
    radix: u32,
    /// The last address, as written.
    address_text: &'a [u8],
}

impl<'a> Fields<'a> {
    pub(crate) fn new(line: &'a [u8], radix: u32) -> Self {
        Self { line, rest: line, radix, address_text: &[] }
    }

    /// The whole line, with any blanks at its start.
    pub(crate) fn line(&self) -> &'a [u8] {
        self.line
    }

    /// What is left of the line.
    #[inline]
    pub(crate) fn rest(&mut self) -> &'a [u8] {
        loop {
            self.rest = match self.rest {
                // Besides ASCII blanks: a no-break space from a web page, and each joined file's byte-order mark.
                [b' ' | b'\t' | 0x0b | 0x0c, rest @ ..] | [0xc2, 0xa0, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] => {
                    rest
                }
                // A colour code, from a log that was captured on its way to a terminal.
                [0x1b, b'[', code @ ..] => match code.iter().position(|&byte| !byte.is_ascii_digit() && byte != b';') {
                    Some(end) if matches!(code[end], b'm' | b'K') => &code[end + 1..],
                    _ => return self.rest,
                },
                rest => return rest,
            };
        }
    }

    pub(crate) fn at_end(&mut self) -> bool {
        self.rest().is_empty()
    }

    /// The next run of letters, digits and underscores, which may be empty.
    #[inline]
    pub(crate) fn word(&mut self) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        let word;
        (word, self.rest) = rest.split_at(length.unwrap_or(rest.len()));
        word
    }

    pub(crate) fn peek_word(&self) -> &'a [u8] {
        self.clone().word()
    }

    /// The next word in lower case, if it is one character long.
    #[inline]
    pub(crate) fn letter(&mut self) -> Option<u8> {
        match self.word() {
            [letter] => Some(letter.to_ascii_lowercase()),
            _ => None,
        }
    }

    /// Steps over `mark` if it comes next.
    #[inline]
    pub(crate) fn eat(&mut self, mark: u8) -> bool {
        let found = self.rest().first() == Some(&mark);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// Steps over `text`, in either case, if it comes next.
    pub(crate) fn eat_text(&mut self, text: &[u8]) -> bool {
        let found = self.rest().get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
        self.rest = &self.rest[if found { text.len() } else { 0 }..];
        found
    }

    /// Takes the next word if `read` makes something of it.
    #[inline]
    pub(crate) fn optional<T>(&mut self, read: impl FnOnce(&'a [u8]) -> Option<T>) -> Option<T> {
        let mut ahead = self.clone();
        read(ahead.word()).inspect(|_| *self = ahead)
    }

    /// Whether the next word is meant as a number, even a mistyped one, and is not prose such as `add` or `face`.
    #[inline]
    pub(crate) fn number_ahead(&mut self) -> bool {
        if let [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] = self.rest() {
            return true;
        }
        let mut ahead = self.clone();
        let word = ahead.word();
        let has_digit = word.iter().any(u8::is_ascii_digit);
        let is_last = matches!(ahead.rest(), [] | [b'#' | b';' | b'/', ..]);
        if is_hex(word) { has_digit || is_last || word.len() >= LONGER_THAN_PROSE } else { has_digit && is_last }
    }

    /// An address: hexadecimal after `0x`, else in the trace's base.
    #[inline]
    pub(crate) fn address(&mut self) -> Result<u64, Flaw> {
        let word = self.word();
        // `1.5E+10` is what a spreadsheet makes of an address.
        let goes_on = matches!(self.rest, [b'.' | b'+', b'0'..=b'9', ..]);
        self.address_in(word, |word, radix| number(word, radix).filter(|_| !goes_on))
    }

    /// The address that `read` finds in `text`, a part of this line, given the trace's base.
    #[inline]
    pub(crate) fn address_in(&mut self, text: &'a [u8], read: impl Fn(&[u8], u32) -> Option<u64>) -> Result<u64, Flaw> {
        self.address_text = text;
        read(text, self.radix).ok_or_else(|| match self.radix {
            16 => Flaw::Expected("a hexadecimal address of at most 64 bits"),
            _ if number(text, 16).is_some() && number(text, 10).is_none() => Flaw::NotDecimal,
            _ => Flaw::Expected("a decimal address of at most 64 bits, in plain digits"),
        })
    }

    pub(crate) fn radix(&self) -> u32 {
        self.radix
    }

    /// Moves on to `rest`, the end of this line.
    pub(crate) fn resume_at(&mut self, rest: &'a [u8]) {
        self.rest = rest;
    }

    pub(crate) fn address_text(&self) -> &'a [u8] {
        self.address_text
    }

    /// A decimal size. Text may follow without a blank, unless the whole could be a hexadecimal size.
    #[inline]
    pub(crate) fn size(&mut self) -> Result<u64, Flaw> {
        let start = self.rest();
        let mut word = self.word();
        if !is_hex(word) {
            (word, self.rest) = start.split_at(word.iter().take_while(|byte| byte.is_ascii_digit()).count());
        }
        number(word, 10).ok_or(Flaw::Expected("a decimal size"))
    }
}

/// The digits of `word` after `0x`, if it starts so.
#[inline]
pub(crate) fn after_0x(word: &[u8]) -> Option<&[u8]> {
    match word {
        [b'0', b'x' | b'X', digits @ ..] => Some(digits),
        _ => None,
    }
}

/// Whether `word` is hexadecimal digits, with or without `0x`.
#[inline]
pub(crate) fn is_hex(word: &[u8]) -> bool {
    let digits = after_0x(word).unwrap_or(word);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_hexdigit)
}

/// Whether `word` is digits of either base, and is not prose such as `add` or `face`.
pub(crate) fn is_number(word: &[u8]) -> bool {
    is_hex(word) && (word.len() >= LONGER_THAN_PROSE || word.iter().any(u8::is_ascii_digit))
}

/// `word` as a number: hexadecimal after `0x`, else in `radix`.
#[inline]
pub(crate) fn number(word: &[u8], radix: u32) -> Option<u64> {
    let (digits, radix) = after_0x(word).map_or((word, radix), |digits| (digits, 16));
    if digits.is_empty() {
        return None;
    }
    digits
        .iter()
        .try_fold(0u64, |value, &byte| value.checked_mul(radix.into())?.checked_add(digit(byte, radix)?.into()))
}

#[inline]
fn digit(byte: u8, radix: u32) -> Option<u8> {
    Some(DIGITS[usize::from(byte)]).filter(|&digit| u32::from(digit) < radix)
}

/// The value of each byte as a digit. A table, since the mix of figures and letters defeats branch prediction.
const DIGITS: [u8; 256] = {
    let mut table = [u8::MAX; 256];
    let mut byte = 0;
    while byte < table.len() {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            table[byte] = digit as u8;
        }
        byte += 1;
    }
    table
};
