//! Phase rules: patterns on function names and source paths that say what a stack is doing.
//!
//! The innermost frame that a rule matches gives the phase, and at each frame the user's rules come first. On a stack
//! that holds faultline's own code the rules for libraries do not apply, so a hash table inside a parser is `parse`.

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::{TIER_PHASE, UNMATCHED_PHASE, names};

const MOST_BYTES: usize = 1 << 20;
const MOST_PATTERNS: usize = 4096;
const MOST_PATTERN_BYTES: usize = 512;
const MOST_PHASES: usize = 32;

/// The account's rows that are timed, which no share of the user time may be added to.
const TIMED_ROWS: [&str; 12] = [
    "fault_trace",
    "fault_guest",
    "fault_other",
    "mmap",
    "munmap",
    "madvise",
    "kernel_other",
    "runqueue",
    "blocked",
    "probe",
    "unexplained",
    TIER_PHASE,
];

static OWN: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::built_in(include_str!("faultline.toml")));
static DEPENDENCIES: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::built_in(include_str!("dependencies.toml")));
static LIBRARIES: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::built_in(include_str!("libraries.toml")));

/// The built-in rules, with those of a rules file in front.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    user: Arc<RuleSet>,
}

/// The row that a mapping's faults go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum MappingRow {
    /// `fault_trace`.
    #[serde(rename = "fault_trace")]
    Trace,
    /// `fault_guest`.
    #[serde(rename = "fault_guest")]
    Guest,
    /// `fault_other`.
    #[serde(rename = "fault_other")]
    Other,
}

/// What is wrong with a rules file, and where.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct RulesError {
    line: usize,
    problem: String,
}

impl Rules {
    /// The built-in rules and those in `text`, the TOML of a rules file.
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        RuleSet::parse(text, false).map(|user| Self { user: Arc::new(user) })
    }

    /// The phases that the rules file names, in its order.
    pub fn phases(&self) -> &[String] {
        &self.user.phases
    }

    /// Whether [`Self::fault_row`] can ever give a row.
    pub fn has_mapping_rules(&self) -> bool {
        !self.user.mappings.is_empty()
    }

    /// The row for faults in a mapping of `bytes` called `name`: a path, `[heap]`, `[stack]` or `[anon]`.
    pub fn fault_row(&self, name: &str, bytes: u64) -> Option<MappingRow> {
        let fits = |rule: &&MappingRule| {
            (rule.least_bytes..=rule.most_bytes).contains(&bytes)
                && (rule.paths.is_empty() || rule.paths.iter().any(|pattern| matches_path(pattern, name)))
        };
        self.user.mappings.iter().find(fits).map(|rule| rule.row)
    }

    /// The rules that one frame matches.
    pub(super) fn matches(&self, function: &str, file: Option<&str>, in_our_binary: bool) -> Matches {
        let spellings = names::spellings(function);
        let first = |set: &RuleSet| {
            set.rules.iter().position(|rule| match rule.subject {
                Subject::Function => spellings.iter().any(|spelling| rule.pattern.matches(spelling)),
                Subject::File => file.is_some_and(|file| matches_path(&rule.pattern, file)),
            })
        };
        let built_in = |set: &'static RuleSet| first(set).map(|index| &set.rules[index]);
        let own = built_in(&OWN)
            .filter(|rule| rule.phase != "caller")
            .or_else(|| built_in(&DEPENDENCIES).filter(|_| in_our_binary));
        Matches { user: first(&self.user), own, library: if own.is_some() { None } else { built_in(&LIBRARIES) } }
    }

    /// The rule that decides a stack, and the depth of its frame. `frames` go from the innermost out.
    pub(super) fn choose(
        &self,
        frames: impl Iterator<Item = Matches> + Clone,
        in_this_process: bool,
    ) -> Option<(usize, &Rule)> {
        let own = || frames.clone().enumerate().filter_map(|(depth, frame)| Some((depth, frame.own?)));
        // All that tier work calls is timed with it, the page table included.
        if let Some(tier) = own().find(|(_, rule)| rule.phase == TIER_PHASE) {
            return Some(tier);
        }
        let is_ours = in_this_process || own().next().is_some();
        frames.clone().enumerate().find_map(|(depth, frame)| {
            let built_in = if is_ours { frame.own } else { frame.library };
            Some((depth, frame.user.map(|index| &self.user.rules[index]).or(built_in)?))
        })
    }
}

/// The first rule of each set that a frame matches.
#[derive(Clone, Copy)]
pub(super) struct Matches {
    user: Option<usize>,
    own: Option<&'static Rule>,
    library: Option<&'static Rule>,
}

#[derive(Debug)]
pub(super) struct Rule {
    phase: String,
    subject: Subject,
    pattern: WildMatch,
    built_in: bool,
}

impl Rule {
    pub(super) fn phase(&self) -> &str {
        &self.phase
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = if self.subject == Subject::File { "file " } else { "" };
        write!(formatter, "{subject}{} ({})", self.pattern, if self.built_in { "built in" } else { "rules file" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Function,
    File,
}

#[derive(Debug)]
struct MappingRule {
    row: MappingRow,
    paths: Vec<WildMatch>,
    least_bytes: u64,
    most_bytes: u64,
}

/// A pattern matches a whole path or its last components, so `src/table.c` holds wherever the program was built.
fn matches_path(pattern: &WildMatch, path: &str) -> bool {
    pattern.matches(path) || path.match_indices('/').any(|(at, _)| pattern.matches(&path[at + 1..]))
}

#[derive(Debug, Default)]
struct RuleSet {
    rules: Vec<Rule>,
    mappings: Vec<MappingRule>,
    phases: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    phase: Vec<PhaseTable>,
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
    fn built_in(text: &str) -> Self {
        Self::parse(text, true).expect("the built-in rules are tested")
    }

    fn parse(text: &str, built_in: bool) -> Result<Self, RulesError> {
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
        let mut set = Self::default();
        for table in &file.phase {
            let name = table.name.get_ref();
            if !set.phases.contains(name) {
                set.phases.push(name.clone());
            }
            if let Some(problem) = table.problem(set.phases.len()).filter(|_| !built_in) {
                return Err(error(table.name.span().start, problem));
            }
            for (subject, patterns) in [(Subject::Function, &table.functions), (Subject::File, &table.files)] {
                for pattern in patterns {
                    set.rules.push(Rule { phase: name.clone(), subject, pattern: compile(pattern)?, built_in });
                }
            }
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
        } else if TIMED_ROWS.contains(&name.as_str()) {
            Some(format!("`{name}` is a timed row; name a new phase, or parse, hash, access or {UNMATCHED_PHASE}"))
        } else if self.functions.is_empty() && self.files.is_empty() {
            Some(format!("the phase `{name}` has no patterns; give it `functions` or `files`"))
        } else if phases_so_far > MOST_PHASES {
            Some(format!("a rules file may name at most {MOST_PHASES} phases"))
        } else {
            None
        }
    }
}
