//! The quick reader of a [`Table`]'s lines: those with plain ASCII cells, none of them empty or in quotes.

use super::Role;
use super::cells::Separator;
use super::table::Table;
use crate::decode::Sink;
use crate::decode::text::{Op, Scan, Vocabulary};

/// A vocabulary's words of up to eight bytes, in a form that is quick to look up.
pub(super) struct OpIndex {
    letters: [Option<Op>; 256],
    words: Vec<(u64, Op)>,
}

impl OpIndex {
    pub(super) fn of(vocabulary: &Vocabulary) -> Self {
        let mut index = Self { letters: [None; 256], words: Vec::new() };
        for (word, op) in vocabulary.words() {
            if let [letter] = *word {
                index.letters[usize::from(letter)] = Some(op);
                index.letters[usize::from(letter.to_ascii_uppercase())] = Some(op);
            } else if word.len() <= 8 {
                for word in
                    [word.to_ascii_uppercase(), word.to_vec(), [&[word[0].to_ascii_uppercase()], &word[1..]].concat()]
                {
                    index.words.push((crate::access::little_endian(&word), op));
                }
            }
        }
        index.words.sort_by_key(|&(word, _)| word);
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
        self.words.binary_search_by_key(&word, |&(word, _)| word).ok().map(|place| self.words[place].1)
    }
}

impl Table {
    #[inline(always)]
    pub(super) fn quick_line(&self, scan: &mut Scan, radix: u32, sink: &mut Sink) -> Option<()> {
        let (mut row, is_delimited) = (self.empty_row(sink), matches!(self.separator, Separator::Delimiter(_)));
        let stop = match self.separator {
            Separator::Blanks => b' ',
            Separator::BlanksOrCommas => b',',
            Separator::Delimiter(delimiter) => delimiter,
        };
        if !is_delimited && scan.peek::<1>()?[0] <= b' ' {
            scan.blanks();
        }
        let mut roles = self.roles.iter();
        loop {
            match roles.next()? {
                Role::Op => row.op = self.op_index.read(scan, stop)?,
                Role::Address => row.address = scan.number(radix)?,
                Role::Size => row.size = scan.number(self.size_radix)?,
                Role::Value => row.value = Some(scan.number(self.value_radix)?),
                Role::Count => drop(scan.decimal()?),
                Role::WriteBack if scan.text(b"-1").is_some() => {}
                Role::WriteBack if scan.peek::<1>()?[0].is_ascii_digit() => row.write_back = Some(scan.number(radix)?),
                // Any other first byte may start a comment or a quotation.
                Role::Other if scan.peek::<1>()?[0].is_ascii_alphanumeric() => drop(scan.word(stop)?),
                Role::Other | Role::WriteBack => return None,
            }
            if scan.end().is_some() {
                break;
            }
            let is_apart = scan.text(&[stop]).is_some();
            if scan.peek::<1>()?[0] > b' ' {
                is_apart.then_some(())?;
            } else if is_delimited {
                scan.text(b" ").filter(|()| is_apart)?;
            } else {
                let is_apart = scan.blanks() || is_apart;
                if scan.end().is_some() {
                    break;
                }
                is_apart.then_some(())?;
            }
        }
        let fits = |value: u64| row.size == 8 || row.size < 8 && value >> (8 * row.size) == 0;
        if self.roles.len() - roles.len() < self.required || !row.value.is_none_or(fits) {
            return None;
        }
        self.push(&row, row.value.map(u64::to_le_bytes).as_ref().map(|bytes| &bytes[..]), sink).ok()
    }
}
