//! The words and letters by which traces say what a record does.

use crate::decode::Sink;
use crate::error::Flaw;
use crate::record::Kind;

/// What may be joined to either end of an operation's word, and adds nothing to it.
const AFFIXES: [&str; 6] = ["mem", "memory", "data", "req", "request", "access"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Fetch,
    Load,
    Store,
    /// A load, then a store.
    Modify,
    /// A prefetch or a cache command.
    NoAccess,
}

impl Op {
    /// Adds this operation's records, or none if it fails. `value` is what a store writes, as [`Sink::push_with`] takes it.
    pub(crate) fn push(self, address: u64, size: u64, value: Option<&[u8]>, sink: &mut Sink) -> Result<(), Flaw> {
        let kinds: &[Kind] = match self {
            Self::Fetch => &[Kind::Fetch],
            Self::Load => &[Kind::Load],
            Self::Store => &[Kind::Store],
            Self::Modify => &[Kind::Load, Kind::Store],
            Self::NoAccess => return sink.push_or_leave_out(None, address, size),
        };
        kinds.iter().try_for_each(|&kind| sink.push_with(kind, address, size, value.filter(|_| kind == Kind::Store)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Vocabulary {
    /// The words of each operation, in lower case and apart by spaces.
    words: &'static [(Op, &'static str)],
    /// What an error says was expected.
    pub(crate) expected: &'static str,
    /// Whether a word also counts as part of a longer name, as in `DataRead`, `MEM_READ` and `cpu/mem-loads/P`.
    in_names: bool,
}

impl Vocabulary {
    pub(crate) const USUAL: Self = Self {
        words: &[
            (Op::Load, "read load r l rd ld loads lw memread readmem readreq"),
            (Op::Store, "write store w s wr st stores sw writeback memwrite writemem writereq"),
            (Op::Fetch, "fetch ifetch i f if inst instr instruction exec execute"),
            (Op::Modify, "modify m rmw"),
            (Op::NoAccess, "prefetch flush"),
        ],
        expected: "an operation such as R, W, L, S, I, read or write",
        in_names: true,
    };
    /// Dinero's labels. The last three are miscellaneous, copy-back and invalidate.
    pub(crate) const CODES: Self = Self::new(
        &[(Op::Load, "0"), (Op::Store, "1"), (Op::Fetch, "2"), (Op::NoAccess, "3 4 5")],
        "a label from 0 to 5",
    );

    pub(crate) const fn new(words: &'static [(Op, &'static str)], expected: &'static str) -> Self {
        Self { words, expected, in_names: false }
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = (&'static [u8], Op)> {
        self.words
            .iter()
            .flat_map(|&(op, words)| words.as_bytes().split(|&byte| byte == b' ').map(move |word| (word, op)))
    }

    /// The operation that `word` stands for, in either letter case.
    pub(crate) fn find(&self, word: &[u8]) -> Option<Op> {
        let exactly = |word: &[u8]| self.words().find(|known| known.0.eq_ignore_ascii_case(word)).map(|known| known.1);
        let with_affix = |word: &[u8]| {
            let rests = AFFIXES.iter().flat_map(|affix| {
                let (start, end) = (word.split_at_checked(affix.len())?, word.split_at(word.len() - affix.len()));
                let is_affix = |part: &[u8]| part.eq_ignore_ascii_case(affix.as_bytes());
                is_affix(start.0).then_some(start.1).or(is_affix(end.1).then_some(end.0))
            });
            exactly(word).or_else(|| rests.filter(|rest| rest.len() > 1).find_map(exactly))
        };
        if self.in_names && (!word.first()?.is_ascii_alphabetic() || word.iter().any(u8::is_ascii_whitespace)) {
            return None;
        } else if !self.in_names {
            return exactly(word);
        } else if word.iter().all(u8::is_ascii_alphabetic) {
            return with_affix(word);
        }
        if word.windows(2).any(|pair| pair == b"0x") {
            return None;
        }
        let mut ops =
            word.split(|byte| !byte.is_ascii_alphanumeric()).filter(|part| part.len() > 1).filter_map(with_affix);
        let first = ops.next()?;
        ops.all(|op| op == first).then_some(first)
    }
}
