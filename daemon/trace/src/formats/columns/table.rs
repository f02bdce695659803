//! Reads lines whose columns have given roles.

use super::Role;
use super::cells::{Cells, Separator, cell_number};
use super::quick::OpIndex;
use crate::decode::Sink;
use crate::decode::text::{Base, Fields, Line, Op, Syntax, Vocabulary, after_0x, is_hex, is_number, number};
use crate::error::Flaw;

const MAX_VALUE_BYTES: usize = 64;

pub(crate) struct Table {
    pub(super) separator: Separator,
    pub(super) roles: Vec<Role>,
    /// Each record has this many of the columns at least. One without an operation is a load.
    pub(super) required: usize,
    pub(super) ops: Vocabulary,
    pub(super) op_index: OpIndex,
    pub(super) base: Base,
    /// The bases of sizes and values without `0x`.
    pub(super) size_radix: u32,
    pub(super) value_radix: u32,
    /// The size of a record that gives none.
    pub(crate) size: u64,
    /// Whether addresses are aligned down to that size, or as far as a smaller one calls for.
    pub(super) aligns: bool,
    /// The names of the columns, if the trace has a line of them.
    pub(super) header: Vec<Vec<u8>>,
    /// In a trace of `key=value` cells, the key by which each column is found. It is empty for one found by its place.
    pub(super) keys: Vec<Vec<u8>>,
    /// A byte that starts comments elsewhere, and records here.
    pub(super) mark: Option<u8>,
}

/// The fields of one record.
struct Row<'a> {
    op: Op,
    address: u64,
    size: u64,
    value: Option<&'a [u8]>,
    write_back: Option<u64>,
}

impl Table {
    /// A table with blanks between its columns, and the conventions of most traces.
    pub(super) fn new(roles: &[Role], ops: Vocabulary) -> Self {
        let is_needed = |role: &Role| matches!(role, Role::Op | Role::Address | Role::Size | Role::Count);
        Self {
            separator: Separator::Blanks,
            roles: roles.to_vec(),
            required: roles.iter().rposition(is_needed).map_or(0, |last| last + 1),
            ops,
            op_index: OpIndex::of(&ops),
            base: Base::Guess(16),
            size_radix: 10,
            value_radix: 10,
            size: 8,
            aligns: false,
            header: Vec::new(),
            keys: Vec::new(),
            mark: None,
        }
    }

    pub(super) fn position(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&found| found == role)
    }

    /// A row of which no cell has been read.
    fn empty_row<'a>(&self, sink: &Sink) -> Row<'a> {
        Row { op: Op::Load, address: 0, size: sink.size_or(self.size), value: None, write_back: None }
    }

    /// The bits that count of an address. A table that [aligns](Self::aligns) has no column of sizes.
    pub(super) fn address_mask(&self, sink: &Sink) -> u64 {
        if self.aligns { u64::MAX << sink.size_or(self.size).min(self.size).ilog2() } else { u64::MAX }
    }

    /// Reads the cells that have a role, and leaves `fields` after them.
    fn row<'a>(&self, fields: &mut Fields<'a>, sink: &Sink) -> Result<Row<'a>, Flaw> {
        let (mut cells, mut row) = (Cells::new(fields.line(), self.separator), self.empty_row(sink));
        for (index, &role) in self.roles.iter().enumerate() {
            let mut ahead = cells.clone();
            let mut cell = ahead.next();
            let key = self.keys.get(index).filter(|key| !key.is_empty() && role != Role::Other);
            if let Some(key) = key.filter(|key| *key != ahead.key) {
                let mut all = Cells::new(fields.line(), self.separator).with_keys();
                cell = all.find(|found| found.0 == key).map(|found| found.1);
            }
            let Some(cell) = cell.or((index < self.required).then_some(&[])) else { break };
            let is_words = || !matches!(cell, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]);
            match role {
                Role::WriteBack if is_words() => break,
                Role::Op if cell.is_empty() && index >= self.required => break,
                _ => self.read_cell(role, cell, fields, &mut row)?,
            }
            cells = ahead;
        }
        if !self.header.is_empty() && matches!(self.separator, Separator::Delimiter(_)) {
            let unnamed = self.header.len().saturating_sub(self.roles.len());
            if cells.clone().skip(unnamed).any(|cell| !cell.is_empty()) {
                return Err(Flaw::Other("it has more cells than the header"));
            }
        }
        if !self.keys.is_empty() {
            cells.by_ref().for_each(drop);
        }
        row.size = cells.burst.unwrap_or(row.size);
        fields.resume_at(cells.rest());
        Ok(row)
    }

    fn read_cell<'a>(
        &self,
        role: Role,
        cell: &'a [u8],
        fields: &mut Fields<'a>,
        row: &mut Row<'a>,
    ) -> Result<(), Flaw> {
        match role {
            Role::Op => row.op = self.ops.find(cell).ok_or(Flaw::Expected(self.ops.expected))?,
            Role::Address => row.address = fields.address_in(cell, cell_number)?,
            Role::Size => {
                let expected = if self.size_radix == 16 { "a hexadecimal size" } else { "a decimal size" };
                row.size = cell_number(cell, self.size_radix).ok_or(Flaw::Expected(expected))?;
            }
            Role::Value => row.value = Some(cell).filter(|cell| !cell.is_empty()),
            Role::Count if number(cell, 10).is_none() || after_0x(cell).is_some() => {
                return Err(Flaw::Expected("a decimal count of cycles or instructions"));
            }
            Role::WriteBack if cell != b"-1" => row.write_back = Some(fields.address_in(cell, cell_number)?),
            Role::Other | Role::Count | Role::WriteBack => {}
        }
        Ok(())
    }

    /// What a line that is no whole record is, or `None` if it was meant as one.
    fn other_line(&self, line: &[u8], radix: u32, sink: &Sink) -> Option<Line> {
        let mut cells: Vec<&[u8]> = Cells::new(line, self.separator).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        // Excel may name the separator first, and NVMain its version.
        if cells.is_empty() {
            return Some(Line::Blank);
        } else if cells == self.header || line.starts_with(b"NVMV") || Fields::new(line, radix).eat_text(b"sep=") {
            return Some(Line::Banner);
        }
        let (mut right, mut mistyped, mut prose) = (0, false, false);
        for (index, (&role, &cell)) in self.roles.iter().zip(&cells).enumerate() {
            let reads = self.read_cell(role, cell, &mut Fields::new(cell, radix), &mut self.empty_row(sink)).is_ok();
            match role {
                Role::Other | Role::Value => {}
                _ if reads && (role == Role::Op || is_number(cell)) => right += 1,
                _ => {
                    mistyped |= cell.first().is_some_and(u8::is_ascii_digit);
                    prose |= (index == 0 || role == Role::Op) && cell.len() > 2 && !cell.iter().any(u8::is_ascii_digit);
                }
            }
        }
        let has_0x = cells.iter().any(|cell| after_0x(cell).is_some());
        let has_shape = cells.len() <= self.roles.len() || right > 1 || mistyped;
        let is_meant = has_shape && if has_0x { right > 0 || mistyped } else { right > 0 && !prose };
        (!is_meant).then_some(Line::Foreign)
    }

    /// The little-endian bytes of a stored value, which must fit `size`. A negative one is in two's complement.
    fn value(&self, cell: &[u8], size: u64) -> Option<[u8; MAX_VALUE_BYTES]> {
        let (mut bytes, size) = ([0; MAX_VALUE_BYTES], MAX_VALUE_BYTES.min(size as usize));
        if let Some(magnitude) = cell.strip_prefix(b"-") {
            let value = -i128::from(cell_number(magnitude, self.value_radix)?);
            bytes.fill(if value < 0 { 0xff } else { 0 });
            bytes[..16].copy_from_slice(&value.to_le_bytes());
            return (size > 8 || value >= -(1 << (8 * size)) / 2).then_some(bytes);
        }
        if is_hex(cell) && (after_0x(cell).is_some() || self.value_radix == 16) {
            for (place, pair) in after_0x(cell).unwrap_or(cell).rchunks(2).enumerate() {
                *bytes.get_mut(place)? = number(pair, 16)? as u8;
            }
        } else {
            bytes[..8].copy_from_slice(&cell_number(cell, self.value_radix)?.to_le_bytes());
        }
        bytes[size..].iter().all(|&byte| byte == 0).then_some(bytes)
    }
}

impl Syntax for Table {
    fn line(&self, fields: &mut Fields, sink: &mut Sink) -> Result<Line, Flaw> {
        let line = fields.line();
        let row = match self.row(fields, sink) {
            Ok(row) => row,
            Err(flaw) => return self.other_line(line, fields.radix(), sink).ok_or(flaw),
        };
        let value = match row.value.filter(|_| matches!(row.op, Op::Store | Op::Modify)) {
            Some(cell) => Some(self.value(cell, row.size).ok_or(Flaw::Expected("a whole value that fits the size"))?),
            None => None,
        };
        row.op.push(row.address & self.address_mask(sink), row.size, value.as_ref().map(|bytes| &bytes[..]), sink)?;
        row.write_back.map_or(Ok(()), |address| Op::Store.push(address, row.size, None, sink))?;
        Ok(Line::Record)
    }

    fn quick(&self, text: &[u8], radix: u32, sink: &mut Sink) -> (usize, u64) {
        if self.keys.is_empty() { self.quick_lines(text, radix, sink) } else { (0, 0) }
    }

    fn base(&self) -> Base {
        self.base
    }

    fn claims(&self, line: &[u8]) -> bool {
        // In a delimited table, the first cell may be empty or a dash.
        let starts_with_cell = |delimiter| line.iter().find(|&&byte| byte != b'-') == Some(&delimiter);
        line.first().copied() == self.mark
            || matches!(self.separator, Separator::Delimiter(byte) if starts_with_cell(byte))
    }

    fn no_accesses(&self) -> Option<&'static str> {
        (!self.header.is_empty()).then_some("no line after its header is a record")
    }
}
