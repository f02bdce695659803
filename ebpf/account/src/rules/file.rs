//! Reading a rules file.

use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::{MappingRow, MappingRule, Rule, RulesError, Subject, UNMATCHED_PHASE};
use crate::{Group, Row};

const MOST_BYTES: usize = 1 << 20;
const MOST_PATTERNS: usize = 4096;
const MOST_PATTERN_BYTES: usize = 512;
const MOST_PHASES: usize = 32;

#[derive(Debug, Default)]
pub(super) struct RuleSet {
    pub(super) rules: Vec<Rule>,
    /// The frames that are no site. Their rules name no phase.
    pub(super) skips: Vec<Rule>,
    pub(super) mappings: Vec<MappingRule>,
    pub(super) phases: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    phase: Vec<PhaseTable>,
    #[serde(default)]
    skip: Vec<SkipTable>,
    #[serde(default)]
    mapping: Vec<MappingTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PhaseTable {
    name: Spanned<String>,
    #[serde(default)]
    functions: Vec<Spanned<String>>,
    #[serde(default)]
    files: Vec<Spanned<String>>,
    #[serde(default)]
    binaries: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SkipTable {
    functions: Vec<Spanned<String>>,
    files: Vec<Spanned<String>>,
    binaries: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MappingTable {
    row: Spanned<MappingRow>,
    #[serde(default)]
    paths: Vec<Spanned<String>>,
    min_bytes: Option<u64>,
    max_bytes: Option<u64>,
}

impl RuleSet {
    pub(super) fn built_in(text: &str) -> Self {
        Self::parse(text, true).expect("the built-in rules are tested")
    }

    pub(super) fn parse(text: &str, built_in: bool) -> Result<Self, RulesError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let error = |offset: usize, problem: String| RulesError {
            line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
            problem,
        };
        if text.len() > MOST_BYTES {
            return Err(error(MOST_BYTES, "a rules file may hold at most 1 MiB".to_owned()));
        }
        let file: File = toml::from_str(text)
            .map_err(|cause| error(cause.span().map_or(0, |span| span.start), cause.message().to_owned()))?;
        if let Some(version) = file.version.filter(|version| *version.get_ref() != 1) {
            let problem = format!("these rules are version {}, and this faultline reads version 1", version.get_ref());
            return Err(error(version.span().start, problem));
        }

        let mut patterns = 0;
        let mut compile = |pattern: &Spanned<String>| {
            patterns += 1;
            let problem = match pattern.get_ref().len() {
                _ if patterns > MOST_PATTERNS => format!("a rules file may hold at most {MOST_PATTERNS} patterns"),
                1..=MOST_PATTERN_BYTES => return Ok(WildMatch::new(pattern.get_ref())),
                _ => format!("a pattern must have 1 to {MOST_PATTERN_BYTES} bytes"),
            };
            Err(error(pattern.span().start, problem))
        };
        let mut rules = |phase: &str, lists: [&Vec<Spanned<String>>; 3]| {
            let mut rules = Vec::new();
            for (subject, patterns) in [Subject::Function, Subject::File, Subject::Binary].into_iter().zip(lists) {
                for pattern in patterns {
                    rules.push(Rule { phase: phase.to_owned(), subject, pattern: compile(pattern)?, built_in });
                }
            }
            Ok(rules)
        };
        let mut set = Self::default();
        for table in &file.phase {
            let name = table.name.get_ref();
            if !set.phases.contains(name) {
                set.phases.push(name.clone());
            }
            if let Some(problem) = table.problem(set.phases.len()).filter(|_| !built_in) {
                return Err(error(table.name.span().start, problem));
            }
            set.rules.extend(rules(name, [&table.functions, &table.files, &table.binaries])?);
        }
        for table in &file.skip {
            set.skips.extend(rules("", [&table.functions, &table.files, &table.binaries])?);
        }
        for table in &file.mapping {
            let (least_bytes, most_bytes) = (table.min_bytes.unwrap_or(0), table.max_bytes.unwrap_or(u64::MAX));
            if least_bytes > most_bytes {
                return Err(error(table.row.span().start, "min_bytes is more than max_bytes".to_owned()));
            }
            let paths = table.paths.iter().map(&mut compile).collect::<Result<_, _>>()?;
            set.mappings.push(MappingRule { row: *table.row.get_ref(), paths, least_bytes, most_bytes });
        }
        Ok(set)
    }
}

impl PhaseTable {
    fn problem(&self, phases_so_far: usize) -> Option<String> {
        let name = self.name.get_ref();
        let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-".contains(&byte);
        if !(1..=24).contains(&name.len()) || !name.bytes().all(plain) {
            Some(format!("the phase {name:?} must be 1 to 24 lower-case letters, digits, `_` or `-`"))
        } else if Row::named(name).group() != Group::User {
            Some(format!("`{name}` is a timed row; name a new phase, or parse, hash, access or {UNMATCHED_PHASE}"))
        } else if self.functions.is_empty() && self.files.is_empty() && self.binaries.is_empty() {
            Some(format!("the phase `{name}` has no patterns; give it `functions`, `files` or `binaries`"))
        } else if phases_so_far > MOST_PHASES {
            Some(format!("a rules file may name at most {MOST_PHASES} phases"))
        } else {
            None
        }
    }
}
