//! The quick reader of a [`Table`]'s lines: those with plain ASCII cells, none of them empty or in quotes.

use super::Role;
use super::cells::Separator;
use super::table::Table;
use crate::access::little_endian;
use crate::decode::text::{ANY_LENGTH, Op, Scan, Vocabulary, scan_lines};
use crate::decode::{Batch, Sink};

/// A wider table is left to the tolerant reader.
const MOST_COLUMNS: usize = 32;

/// Roles are tested as bits here. A `match` would become an indirect jump, which costs more than reading a cell.
const fn bit_of(role: Role) -> u8 {
    1 << role as u8
}

const OP: u8 = bit_of(Role::Op);
const ADDRESS: u8 = bit_of(Role::Address);
const SIZE: u8 = bit_of(Role::Size);
const VALUE: u8 = bit_of(Role::Value);
const OTHER: u8 = bit_of(Role::Other);
const COUNT: u8 = bit_of(Role::Count);

/// A vocabulary's words of up to eight bytes, in a form that is quick to look up.
pub(super) struct OpIndex {
    letters: [Option<Op>; 256],
    /// The longer words in lower case, by their hash. Of two with one hash, the later is left to the tolerant reader.
    words: [(u64, Op); 256],
}

impl OpIndex {
    pub(super) fn of(vocabulary: &Vocabulary) -> Self {
        let mut index = Self { letters: [None; 256], words: [(0, Op::NoAccess); 256] };
        for (word, op) in vocabulary.words() {
            if let [letter] = *word {
                index.letters[usize::from(letter)] = Some(op);
                index.letters[usize::from(letter.to_ascii_uppercase())] = Some(op);
            } else if word.len() <= 8 && index.words[hash(little_endian(word))].0 == 0 {
                index.words[hash(little_endian(word))] = (little_endian(word), op);
            }
        }
        index
    }

    #[inline(always)]
    fn read(&self, scan: &mut Scan, stop: u8) -> Option<Op> {
        let start = scan.peek::<8>()?;
        if start[1] <= b' ' || start[1] == stop {
            return scan.skip(1).and(self.letters[usize::from(start[0])]);
        }
        let length = scan.word(stop).filter(|length| (2..=8).contains(length))?;
        let word = u64::from_le_bytes(*start) & u64::MAX >> (64 - 8 * length);
        // Adding 0x3f carries into a byte's top bit from `A` on, and 0x25 from after `Z`.
        let capitals = (word + 0x3f3f_3f3f_3f3f_3f3f) & !(word + 0x2525_2525_2525_2525) & 0x8080_8080_8080_8080;
        let lower = word | capitals >> 2;
        let (known, op) = self.words[hash(lower)];
        (known == lower).then_some(op)
    }
}

fn hash(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}

/// What holds for every line of a trace.
#[derive(Clone, Copy)]
struct Habits {
    /// The byte that usually comes between two cells.
    stop: u8,
    is_delimited: bool,
    radix: u32,
    size: u64,
    address_mask: u64,
}

/// The fields of a line so far.
struct Row {
    op: Op,
    address: u64,
    size: u64,
    value: Option<u64>,
    write_back: Option<u64>,
}

impl Table {
    pub(super) fn quick_lines(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64) {
        let (stop, is_delimited) = match self.separator {
            Separator::Blanks => (b' ', false),
            Separator::BlanksOrCommas => (b',', false),
            Separator::Delimiter(delimiter) => (delimiter, true),
        };
        let (size, address_mask) = (sink.size_or(self.size), self.address_mask(sink));
        let habits = Habits { stop, is_delimited, radix, size, address_mask };
        // The shortest lines gain most from code that is compiled for their roles.
        macro_rules! with_roles {
            ($reach:expr, $first:expr, $second:expr, $rest:expr) => {
                scan_lines::<{ $reach }>(
                    text,
                    sink,
                    #[inline(always)]
                    |scan, batch| self.quick_line([$first, $second], $rest, habits, scan, batch),
                )
            };
        }
        let mut bits = [0; MOST_COLUMNS];
        bits.iter_mut().zip(&self.roles).for_each(|(bit, &role)| *bit = bit_of(role));
        match bits.get(..self.roles.len()).unwrap_or_default() {
            [OP, ADDRESS] => with_roles!(48, OP, ADDRESS, &[]),
            [ADDRESS, OP] | [ADDRESS] => with_roles!(48, ADDRESS, OP, &[]),
            [ADDRESS, OP, COUNT] => with_roles!(80, ADDRESS, OP, &[COUNT]),
            [OTHER, OP, ADDRESS] => with_roles!(80, OTHER, OP, &[ADDRESS]),
            [first, second, rest @ ..] => with_roles!(ANY_LENGTH, *first, *second, rest),
            _ => (0, 0),
        }
    }

    #[inline(always)]
    fn quick_line(
        &self,
        first: [u8; 2],
        rest: &[u8],
        habits: Habits,
        scan: &mut Scan,
        batch: &mut Batch,
    ) -> Option<()> {
        let mut row = Row { op: Op::Load, address: 0, size: habits.size, value: None, write_back: None };
        if scan.peek::<1>()?[0] <= b' ' && !habits.is_delimited {
            scan.blanks();
        }
        let (mut cells, mut goes_on) = (1, self.quick_cell(first[0], habits, scan, &mut row)?);
        if goes_on && self.roles.len() > 1 {
            (cells, goes_on) = (2, self.quick_cell(first[1], habits, scan, &mut row)?);
        }
        for &role in rest {
            if !goes_on {
                break;
            }
            (cells, goes_on) = (cells + 1, self.quick_cell(role, habits, scan, &mut row)?);
        }
        let Row { op, address, size, value, write_back } = row;
        let fits = |value: u64| size == 8 || size < 8 && value >> (8 * size) == 0;
        if goes_on || cells < self.required || !value.is_none_or(fits) || !Batch::takes(write_back.unwrap_or(0), 0) {
            return None;
        }
        batch.add(op, address & habits.address_mask, size, value)?;
        write_back.map_or(Some(()), |address| batch.add(Op::Store, address, size, None))
    }

    /// Reads a cell and what follows it, and tells whether the line goes on.
    #[inline(always)]
    fn quick_cell(&self, role: u8, habits: Habits, scan: &mut Scan, row: &mut Row) -> Option<bool> {
        if role & OP != 0 {
            row.op = self.op_index.read(scan, habits.stop)?;
        } else if role & ADDRESS != 0 {
            row.address = scan.number(habits.radix)?;
        } else if role & OTHER != 0 {
            // Any other first byte may start a comment or a quotation.
            scan.peek::<1>().filter(|[first]| first.is_ascii_alphanumeric())?;
            scan.word(habits.stop)?;
        } else if role & SIZE != 0 {
            row.size = match *scan.peek()? {
                [size @ b'0'..=b'9', ..=b','] => scan.skip(1).map(|()| u64::from(size - b'0'))?,
                _ => scan.number(self.size_radix)?,
            };
        } else if role & COUNT != 0 {
            scan.decimal()?;
        } else if role & VALUE != 0 {
            row.value = Some(scan.number(self.value_radix)?);
        } else if scan.text(b"-1").is_none() {
            scan.peek::<1>().filter(|[first]| first.is_ascii_digit())?;
            row.write_back = Some(scan.number(habits.radix)?);
        }
        if scan.end().is_some() {
            return Some(false);
        }
        let is_apart = scan.text(&[habits.stop]).is_some();
        if scan.peek::<1>()?[0] > b' ' {
            is_apart.then_some(true)
        } else if habits.is_delimited {
            scan.text(b" ").and(is_apart.then_some(true))
        } else {
            let is_apart = scan.blanks() || is_apart;
            if scan.end().is_some() { Some(false) } else { is_apart.then_some(true) }
        }
    }
}
