//! The names of columns, as a user gives them and as headers have them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Role;

pub(super) const MAX_COLUMNS: usize = 256;
const ROLES: [(&str, Role); 4] =
    [("op", Role::Op), ("address", Role::Address), ("size", Role::Size), ("value", Role::Value)];

/// The columns of a text trace, from the left, parsed from a list such as `core,op,address`.
///
/// The names `op`, `address`, `size` and `value` give a column its role, and any other name is a column to pass over.
/// There must be an address, and no role may come twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Columns(Vec<String>);

impl Columns {
    /// Names for `roles`. Columns without a role go by their name in `header`, made safe to paste into a shell.
    pub(super) fn of(roles: &[Role], header: &[&[u8]]) -> Self {
        let name = |(index, role): (usize, Role)| match ROLES.iter().find(|known| known.1 == role) {
            Some(known) => known.0.to_owned(),
            None => {
                let name = header.get(index).map(|name| words(name).join("_"));
                let is_fit = |name: &String| (1..=24).contains(&name.len()) && role_named(name) == Role::Other;
                name.filter(is_fit).unwrap_or_else(|| "other".to_owned())
            }
        };
        Self(roles.iter().copied().enumerate().map(name).collect())
    }

    pub(crate) fn has_roles_of(&self, other: &Self) -> bool {
        self.roles() == other.roles()
    }

    pub(super) fn roles(&self) -> Vec<Role> {
        self.0.iter().map(|name| role_named(name)).collect()
    }
}

fn role_named(name: &str) -> Role {
    ROLES.iter().find(|known| known.0.eq_ignore_ascii_case(name)).map_or(Role::Other, |known| known.1)
}

impl FromStr for Columns {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let columns = Self(list.split(',').take(MAX_COLUMNS + 1).map(|name| name.trim().to_owned()).collect());
        let roles = columns.roles();
        let times = |role| roles.iter().filter(|&&found| found == role).count();
        if roles.len() > MAX_COLUMNS {
            Err(format!("there can be at most {MAX_COLUMNS} columns"))
        } else if let Some((name, _)) = ROLES.iter().find(|known| times(known.1) > 1) {
            Err(format!("only one column can be named {name}"))
        } else if times(Role::Address) == 0 {
            Err("one column must be named address, as in core,op,address".to_owned())
        } else {
            Ok(columns)
        }
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.join(","))
    }
}

impl TryFrom<String> for Columns {
    type Error = String;

    fn try_from(list: String) -> Result<Self, String> {
        list.parse()
    }
}

impl From<Columns> for String {
    fn from(columns: Columns) -> Self {
        columns.to_string()
    }
}

/// The role that a header's `name` gives its column. It is [`Role::Other`] for what is surely no data address, and
/// `None` for a name that is not known.
pub(super) fn role_in_header(name: &[u8]) -> Option<Role> {
    const NAMES: [(Role, &str); 4] = [
        (Role::Address, "va pa ea adr addresses"),
        (
            Role::Op,
            "op operation opcode optype type accesstype access kind rw ls readwrite iswrite write cmd command label",
        ),
        (Role::Size, "size sz bytes len length width sizebytes sizeb sizeinbytes accesssize datasize nbytes numbytes"),
        (Role::Value, "value val data"),
    ];
    const OTHERS: &str = "pc ip rip inst instr instruction return time timestamp tick cycle tid pid thread core cpu \
                          symbol function weight latency";
    let (words, among) = (words(name), |list: &str, word: &str| list.split(' ').any(|known| known == word));
    if words.iter().any(|word| among(OTHERS, word)) {
        Some(Role::Other)
    } else if words.len() <= 3 && words.iter().any(|word| word.ends_with("addr") || word.ends_with("address")) {
        Some(Role::Address)
    } else {
        NAMES.iter().find(|known| among(known.1, &words.concat())).map(|known| known.0)
    }
}

fn words(name: &[u8]) -> Vec<String> {
    let words = name.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}
