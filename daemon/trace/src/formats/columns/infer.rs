//! Finds the roles of a trace's columns, from its header and from what the columns hold.

use super::names::role_in_header;
use super::survey::{Look, is_op};
use super::{Columns, Role, Survey, Table};
use crate::decode::text::{Vocabulary, is_number};

/// No process or thread has a larger id, so a column with larger numbers is no column of them.
const LARGEST_ID: u64 = 1 << 22;

/// The likeliest roles.
pub(crate) struct Inferred {
    pub(crate) columns: Columns,
    pub(crate) table: Table,
    /// Whether the addresses are mere small numbers, as any column might hold.
    pub(crate) is_weak: bool,
    /// Why they are not plain, if they are not.
    pub(crate) doubt: Option<&'static str>,
}

/// `None` if no column could hold addresses.
pub(crate) fn infer(survey: &Survey) -> Option<Inferred> {
    let mut guess = Guess { survey, roles: vec![Role::Other; survey.columns.len()], doubt: None };
    guess.op();
    guess.address()?;
    guess.missing_op();
    guess.size();
    let is_value = |index| survey.column(index).cells.iter().all(|cell| cell.len() <= 20 || guess.has(Role::Size));
    let values = guess.free(|index| {
        guess.name(index) == Some(Role::Value) && survey.column(index).mostly(is_numeric) && is_value(index)
    });
    guess.assign(Role::Value, &values, "several columns could be the value");

    let columns = Columns::of(&guess.roles, &survey.header);
    let mut table = survey.table(&columns);
    if guess.roles == [Role::Address] {
        // Ramulator's traces name only the writes, and the first may come late.
        table.roles.push(Role::Op);
    }
    let is_weak = !survey.names_address() && survey.look(table.position(Role::Address)?) == Look::Small;
    Some(Inferred { columns, table, is_weak, doubt: guess.doubt })
}

impl Inferred {
    /// How the trace is read, in one line. `size` is that of a record that gives none.
    pub(crate) fn account(&self, size: u64) -> String {
        let roles = self.columns.roles();
        let mut text = format!("reading the columns as {}", self.columns);
        if !roles.contains(&Role::Op) {
            text += "; no operation is given, so each line is a load";
        } else if self.table.ops.find(b"0").is_some() {
            text += "; 0 is a read, 1 a write and 2 a fetch";
        }
        if !roles.contains(&Role::Size) {
            text += &format!("; an access has {size} bytes");
        }
        text
    }
}

struct Guess<'a> {
    survey: &'a Survey<'a>,
    roles: Vec<Role>,
    doubt: Option<&'static str>,
}

impl Guess<'_> {
    fn name(&self, index: usize) -> Option<Role> {
        role_in_header(self.survey.header.get(index)?)
    }

    fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    fn op_position(&self) -> Option<usize> {
        self.roles.iter().position(|&role| role == Role::Op)
    }

    /// The columns that have no role yet and pass `test`.
    fn free(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.roles.len()).filter(|&index| self.roles[index] == Role::Other && test(index)).collect()
    }

    /// Gives `role` to the first of `candidates`. More than one is a doubt.
    fn assign(&mut self, role: Role, candidates: &[usize], doubt: &'static str) {
        if let Some(&first) = candidates.first() {
            self.roles[first] = role;
        }
        self.doubt = self.doubt.or((candidates.len() > 1).then_some(doubt));
    }

    fn op(&mut self) {
        let survey = self.survey;
        let has_words =
            |index| 2 * survey.column(index).cells.len() > survey.rows.len() && survey.column(index).mostly(is_op);
        let has_codes = |index| {
            survey.rows.is_empty() || survey.column(index).mostly(|cell| Vocabulary::CODES.find(cell).is_some())
        };
        let named = |index| self.name(index) == Some(Role::Op);
        let choices = [
            self.free(|index| named(index) && has_words(index)),
            self.free(has_words),
            self.free(|index| named(index) && has_codes(index)),
        ];
        let candidates = choices.into_iter().find(|candidates| !candidates.is_empty()).unwrap_or_default();
        self.assign(Role::Op, &candidates, "several columns could be the operation");
    }

    fn address(&mut self) -> Option<()> {
        const SEVERAL: &str = "several columns could be the address";
        let survey = self.survey;
        let mut candidates = self.free(|index| self.name(index) == Some(Role::Address));
        let is_named = !candidates.is_empty();
        if !is_named {
            candidates = self.free(|index| self.name(index).is_none() && survey.look(index) > Look::NoNumbers);
        }
        // Among equals, an address tends to follow its operation, and an instruction's address to come before it.
        let (op, merit) = (self.op_position(), |index| (survey.look(index), survey.column(index).cells.len()));
        candidates.sort_by_key(|&index| (std::cmp::Reverse(merit(index)), op.is_some_and(|op| index < op)));
        let &best = candidates.first()?;
        // Without an operation, words and plain numbers are just some text.
        let has_words = survey.columns.iter().any(|column| !column.cells.is_empty() && !column.mostly(is_numeric));
        if !is_named && op.is_none() && has_words && survey.look(best) < Look::SmallHex {
            return None;
        }
        let is_rival = |&index: &usize| match (survey.look(best), survey.look(index)) {
            _ if is_named || merit(index) == merit(best) => true,
            (Look::LargeHex, Look::Large) => survey.column(index).median() > LARGEST_ID,
            (Look::Large, Look::SmallHex) => true,
            (Look::Rising, Look::Small) => survey.column(index).max() > 256,
            _ => false,
        };
        candidates.retain(is_rival);
        self.assign(Role::Address, &candidates, SEVERAL);
        if !is_named
            && op.is_none()
            && survey.look(best) < Look::Large
            && self.roles.len() + usize::from(survey.look(best) == Look::Small) > 1
        {
            self.doubt = self
                .doubt
                .or(Some("no column looks like an operation, or plainly like addresses, so it is perhaps not a trace"));
        }
        Some(())
    }

    /// Without an operation every line is a load, which would be wrong if one were given in a form that is not known.
    fn missing_op(&mut self) {
        let survey = self.survey;
        if self.has(Role::Op) {
            return;
        }
        let varies = |index| (2..=6).contains(&survey.column(index).distinct());
        let codes = self.free(|index| {
            self.name(index).is_none()
                && varies(index)
                && survey.column(index).mostly(|cell| matches!(cell, [b'0'..=b'2']))
        });
        let words = self.free(|index| match self.name(index) {
            Some(role) => role == Role::Op,
            None if survey.names_address() => varies(index) && !survey.column(index).mostly(is_numeric),
            None => !survey.column(index).cells.is_empty() && !survey.column(index).mostly(is_numeric),
        });
        if let Some(&first) = codes.iter().min_by_key(|&&index| survey.column(index).max()) {
            self.roles[first] = Role::Op;
            self.doubt =
                self.doubt.or(Some("a column of small numbers could be the operation (0 read, 1 write, 2 fetch)"));
        } else if !words.is_empty() {
            self.doubt = self.doubt.or(Some("a column of words could be the operation, but they are not known"));
        }
    }

    fn size(&mut self) {
        let (survey, op) = (self.survey, self.op_position());
        let mut candidates = self.free(|index| self.name(index) == Some(Role::Size));
        if candidates.is_empty() && !survey.names_address() {
            let is_everywhere = |index| 10 * survey.column(index).cells.len() >= 9 * survey.rows.len();
            candidates = self.free(|index| {
                self.name(index).is_none() && is_everywhere(index) && survey.data_column(index, op).has_sizes()
            });
        }
        self.assign(Role::Size, &candidates, "several columns could be the size");
    }
}

/// A number of any kind: also a time, or one with a sign.
fn is_numeric(cell: &[u8]) -> bool {
    matches!(cell, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) || is_number(cell)
}
