//! What a trace says of the program's address space. A note is a block with no steps, and holds from its run on.

use std::ops::Range;

use super::numbers::NumberWriter;
use crate::error::Flaw;

/// The most bytes of a name and of an identity, and the most callers. A writer cuts off what is beyond.
const LIMITS: [usize; 3] = [4096, 64, 64];

/// What a note says of its range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NoteKind {
    /// It is no longer mapped.
    #[default]
    Unmapped,
    /// It is mapped with no file, by `callers` if it is large.
    Anonymous,
    /// It maps the file `name` from `offset` on.
    File,
    /// The same, but executable. The file had `identity`.
    Code,
    /// It was added to the heap by `brk`.
    Heap,
    /// It is the main thread's stack.
    Stack,
    /// It is another thread's stack.
    ThreadStack,
    /// It is a large heap block that `callers` allocated.
    Allocated,
    /// That block was freed.
    Freed,
    /// It holds the generated code `name`. That also goes for code that has run there without a name.
    Generated,
}

impl NoteKind {
    /// All of them, in the order of their numbers.
    pub const ALL: [Self; 10] = [
        Self::Unmapped,
        Self::Anonymous,
        Self::File,
        Self::Code,
        Self::Heap,
        Self::Stack,
        Self::ThreadStack,
        Self::Allocated,
        Self::Freed,
        Self::Generated,
    ];
}

/// Something that happened to a range of addresses. Fields that its kind does not use are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// What happened.
    pub kind: NoteKind,
    /// The addresses.
    pub range: Range<u64>,
    /// Where the range starts in its file.
    pub offset: u64,
    /// A path, or the name of a function.
    pub name: Vec<u8>,
    /// A file's build id, or else its CRC-32.
    pub identity: Vec<u8>,
    /// An address within each call on the stack, innermost first.
    pub callers: Vec<u64>,
}

impl Note {
    /// How many numbers its lists have.
    pub(super) fn weight(&self) -> u64 {
        self.lists().iter().map(|list| list.len() as u64).sum()
    }

    fn lists(&self) -> [Vec<u64>; 3] {
        let widened = |bytes: &[u8]| bytes.iter().copied().map(u64::from).collect();
        let mut lists = [widened(&self.name), widened(&self.identity), self.callers.clone()];
        lists.iter_mut().zip(LIMITS).for_each(|(list, limit)| list.truncate(limit));
        lists
    }

    pub(super) fn describe(&self, out: &mut NumberWriter) {
        let Range { start, end } = self.range;
        [self.kind as u64, start, end.wrapping_sub(start), self.offset].into_iter().for_each(|number| out.push(number));
        for list in self.lists() {
            out.push(list.len() as u64);
            list.into_iter().for_each(|number| out.push(number));
        }
    }

    /// Reads what [`Note::describe`] wrote. `next` gives the next number, if that is no more than its argument.
    pub(super) fn from_description(mut next: impl FnMut(u64) -> Result<u64, Flaw>) -> Result<Self, Flaw> {
        let kind = NoteKind::ALL[next(NoteKind::ALL.len() as u64 - 1)? as usize];
        let start = next(u64::MAX)?;
        let (range, offset) = (start..start.wrapping_add(next(u64::MAX)?), next(u64::MAX)?);
        let mut list =
            |limit: usize, most| (0..next(limit as u64)?).map(|_| next(most)).collect::<Result<Vec<u64>, _>>();
        let mut bytes =
            |limit| list(limit, u8::MAX.into()).map(|list| list.into_iter().map(|byte| byte as u8).collect());
        let (name, identity) = (bytes(LIMITS[0])?, bytes(LIMITS[1])?);
        Ok(Self { kind, range, offset, name, identity, callers: list(LIMITS[2], u64::MAX)? })
    }
}
