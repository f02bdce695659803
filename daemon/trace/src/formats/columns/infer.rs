//! Finds the roles of a trace's columns, from its header and from what the columns hold.

use super::names::role_in_header;
use super::survey::{Column, Look, is_op};
use super::{Columns, Role, Survey, Table};
use crate::decode::text::{Vocabulary, is_number};

/// No process or thread has a larger id, so a column with larger numbers is no column of them.
const LARGEST_ID: u64 = 1 << 22;
/// The code of most programs lies within this many bytes.
const LARGEST_PROGRAM: u64 = 16 << 20;

/// Why roles are not plain.
pub(crate) struct Doubt {
    pub(crate) reasons: Vec<String>,
    /// Whether the evidence for them is still good enough to suggest them.
    pub(crate) is_likely: bool,
}

/// The likeliest roles.
pub(crate) struct Inferred {
    pub(crate) columns: Columns,
    pub(crate) table: Table,
    /// Whether the addresses are mere small numbers, as any column might hold.
    pub(crate) is_weak: bool,
    /// Why they are not plain, if they are not.
    pub(crate) doubt: Option<Doubt>,
}

/// `None` if no column could hold addresses.
pub(crate) fn infer(survey: &Survey) -> Option<Inferred> {
    let mut guess = Guess { survey, roles: vec![Role::Other; survey.columns.len()], doubt: None };
    guess.op();
    guess.address()?;
    guess.missing_op();
    guess.short_lines();
    guess.size();
    let is_value = |index| survey.column(index).cells.iter().all(|cell| cell.len() <= 20 || guess.has(Role::Size));
    let values = guess.free(|index| {
        guess.name(index) == Some(Role::Value) && survey.column(index).mostly(is_numeric) && is_value(index)
    });
    guess.assign(Role::Value, &values, "value");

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
    doubt: Option<Doubt>,
}

impl Guess<'_> {
    fn name(&self, index: usize) -> Option<Role> {
        role_in_header(self.survey.header.get(index)?)
    }

    fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    fn position(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&found| found == role)
    }

    /// The columns that have no role yet and pass `test`.
    fn free(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.roles.len()).filter(|&index| self.roles[index] == Role::Other && test(index)).collect()
    }

    /// Gives `role` to the first of `candidates`. More than one is a doubt.
    fn assign(&mut self, role: Role, candidates: &[usize], noun: &str) {
        if let Some(&first) = candidates.first() {
            self.roles[first] = role;
        }
        if candidates.len() > 1 {
            self.doubt(format!("{} could each be the {noun}", numbered(candidates)), false);
        }
    }

    /// Notes a reason not to read the trace unasked. The roles stay likely only if they are so despite every doubt.
    fn doubt(&mut self, reason: String, is_likely: bool) {
        let doubt = self.doubt.get_or_insert(Doubt { reasons: Vec::new(), is_likely });
        doubt.reasons.push(reason);
        doubt.is_likely &= is_likely;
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
        self.assign(Role::Op, &candidates, "operation");
    }

    fn address(&mut self) -> Option<()> {
        let survey = self.survey;
        let mut candidates = self.free(|index| self.name(index) == Some(Role::Address));
        let is_named = !candidates.is_empty();
        if !is_named {
            candidates = self.free(|index| self.name(index).is_none() && survey.look(index) > Look::NoNumbers);
        }
        // Among equals, an address tends to follow its operation, and an instruction's address to come before it.
        let (op, merit) = (self.position(Role::Op), |index| (survey.look(index), survey.column(index).cells.len()));
        candidates.sort_by_key(|&index| (std::cmp::Reverse(merit(index)), op.is_some_and(|op| index < op)));
        let &best = candidates.first()?;
        // Without an operation, words and plain numbers are just some text.
        let has_words = survey.columns.iter().any(|column| !column.cells.is_empty() && !column.mostly(is_numeric));
        if !is_named && op.is_none() && has_words && survey.look(best) < Look::SmallHex {
            return None;
        }
        let follows_op = |index| op.is_some_and(|op| op + 1 == index);
        let is_rival = |&index: &usize| match (survey.look(best), survey.look(index), survey.column(index)) {
            _ if is_named || merit(index) == merit(best) => true,
            // Some lines go on with an instruction's address, and others start with it.
            (one, other, _) if one == other => !follows_op(best),
            (Look::LargeHex, Look::Large | Look::Rising, rival)
                if follows_op(index) && rival.share_aligned(4) >= 0.9 =>
            {
                rival.median() > LARGEST_ID
            }
            (Look::LargeHex, Look::Large, rival) => rival.median() > LARGEST_ID && !rival.is_clock(),
            (Look::Large, Look::SmallHex, _) => true,
            (Look::Rising, Look::Small, rival) => rival.max() > 256,
            _ => false,
        };
        candidates.retain(is_rival);
        let beats_all = |&&index: &&usize| {
            candidates.iter().all(|&other| other == index || is_data_beside(survey.column(index), survey.column(other)))
        };
        match candidates.iter().find(beats_all).filter(|_| !is_named && op.is_some() && candidates.len() > 1) {
            Some(&data) if follows_op(data) => self.roles[data] = Role::Address,
            Some(&data) => {
                self.roles[data] = Role::Address;
                self.doubt(format!("{} could each be the address", numbered(&candidates)), true);
            }
            None => self.assign(Role::Address, &candidates, "address"),
        }
        if !is_named && survey.has_mixed_keys {
            self.doubt("the keys differ from line to line, and none names an address".to_owned(), false);
        }
        if !is_named
            && op.is_none()
            && survey.look(best) < Look::Large
            && self.roles.len() + usize::from(survey.look(best) == Look::Small) > 1
        {
            let reason = "no column looks like an operation, or plainly like addresses, so it is perhaps not a trace";
            self.doubt(reason.to_owned(), false);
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
            // Cores are as likely where they lead the line, and likelier where they go beyond 2.
            let leads = (0..first).all(|index| survey.column(index).cells.is_empty());
            let is_likely = codes.len() == 1 && words.is_empty() && !leads && survey.column(first).max() <= 2;
            let columns = numbered(&codes);
            self.doubt(format!("{columns} may be a core, or the operation (0 read, 1 write, 2 fetch)"), is_likely);
        } else if !words.is_empty() {
            self.doubt(format!("{} could be the operation, in words that are not known", numbered(&words)), false);
        }
    }

    /// In a log of instructions, only some lines go on to an access. To skip the others would lose their fetches.
    fn short_lines(&mut self) {
        let (survey, address) = (self.survey, self.position(Role::Address).unwrap_or(0));
        let short = survey.rows.len() - survey.column(address).cells.len();
        let code = self.free(|index| index < address && survey.look(index) == Look::LargeHex);
        if 10 * short > survey.rows.len() && !code.is_empty() && !survey.names_address() {
            let (address, code) = (numbered(&[address]), numbered(&code));
            self.doubt(format!("many lines end before {address}, and {code} could be addresses too"), false);
        }
    }

    /// The number of a thread or a core is as small as a size, so an unnamed column needs evidence.
    fn size(&mut self) {
        let survey = self.survey;
        let mut sizes = self.free(|index| self.name(index) == Some(Role::Size));
        let address = self.position(Role::Address).filter(|_| sizes.is_empty() && !survey.names_address());
        let (op, mut unsure) = (self.position(Role::Op), Vec::new());
        let is_everywhere = |index| 10 * survey.column(index).cells.len() >= 9 * survey.rows.len();
        for index in self.free(|index| self.name(index).is_none() && is_everywhere(index)) {
            let (Some(address), column) = (address, survey.data_column(index, op)) else { break };
            let leads = index < address.min(op.unwrap_or(address));
            let is_aligned = survey.is_aligned_to(address, index, 10);
            let is_varied = column.distinct() >= 3 && column.share_of_sizes(10) == 1.0;
            if column.values.contains(&0) {
                continue;
            } else if !column.has_sizes() {
                unsure.extend((index == address + 1 && column.share_of_sizes(10) == 1.0).then_some(index));
            } else if is_varied && (is_aligned || !leads) || is_aligned && !leads && index.abs_diff(address) == 1 {
                sizes.push(index);
            } else if is_aligned || !leads {
                unsure.push(index);
            }
        }
        self.assign(Role::Size, &sizes, "size");
        if sizes.is_empty() && !unsure.is_empty() {
            self.doubt(format!("{} could be the size, or the number of a thread", numbered(&unsure)), false);
        }
    }
}

/// Whether `data` is aligned or spread as the addresses of data are, while `other` is as those of instructions are.
fn is_data_beside(data: &Column, other: &Column) -> bool {
    let is_aligned_alone = |bytes| data.share_aligned(bytes) >= 0.9 && other.share_aligned(bytes) < 0.7;
    let is_wider = other.span() < LARGEST_PROGRAM && data.span() / 16 > other.span();
    data.distinct() >= 8 && other.distinct() >= 4 && (is_aligned_alone(8) || is_aligned_alone(4) && is_wider)
}

/// `column 2`, or `columns 2, 3 and 5`, counted from 1.
fn numbered(indices: &[usize]) -> String {
    let mut numbers: Vec<usize> = indices.iter().map(|index| index + 1).collect();
    numbers.sort_unstable();
    let mut numbers: Vec<String> = numbers.iter().map(usize::to_string).collect();
    let last = numbers.pop().unwrap_or_default();
    if numbers.is_empty() { format!("column {last}") } else { format!("columns {} and {last}", numbers.join(", ")) }
}

/// A number of any kind: also a time, or one with a sign.
fn is_numeric(cell: &[u8]) -> bool {
    matches!(cell, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) || is_number(cell)
}
