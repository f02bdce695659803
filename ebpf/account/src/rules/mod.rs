//! Rules: patterns on function names, source paths and binaries that say what a stack is doing and who asked for it.
//!
//! The innermost frame that a rule matches gives the phase, and at each frame the user's rules come first. A program
//! may bring rules for its own code. On a stack that holds such code the rules for libraries do not apply, so a hash
//! table inside its parser is `parse`.

mod file;
mod sites;
mod spellings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use wildmatch::WildMatch;

use self::file::RuleSet;
use self::sites::Role;
use crate::{Frame, Row, RuleMatch};

/// The phase of user code that no rule matches.
pub const UNMATCHED_PHASE: &str = "user_other";
/// The phase of garbage collectors.
pub const COLLECTOR_PHASE: &str = "gc";

static LIBRARIES: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::built_in(include_str!("libraries.toml")));

/// The built-in rules, with those of a rules file in front.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    user: Arc<RuleSet>,
    own: Option<&'static OwnRules>,
}

/// The rules that a program brings for its own code.
#[derive(Debug)]
pub struct OwnRules {
    code: RuleSet,
    dependencies: RuleSet,
}

impl OwnRules {
    /// Both are the text of a valid rules file. `dependencies` apply only inside the program's binary. In `code`, a
    /// frame under the phase `caller` decides nothing, and one under `tier` decides for all that it calls.
    pub fn new(code: &str, dependencies: &str) -> Self {
        Self { code: RuleSet::built_in(code), dependencies: RuleSet::built_in(dependencies) }
    }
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

/// The first rule of each set that a frame matches.
#[derive(Clone, Copy, Default)]
pub struct Matches {
    user: Option<usize>,
    own: Option<&'static Rule>,
    library: Option<&'static Rule>,
    role: Role,
}

impl Rules {
    /// The built-in rules and those in `text`, the TOML of a rules file.
    pub fn parse(text: &str) -> Result<Self, RulesError> {
        RuleSet::parse(text, false).map(|user| Self { user: Arc::new(user), own: None })
    }

    /// These rules, and those of the measuring program for its own code.
    #[must_use]
    pub fn with_own(self, own: &'static OwnRules) -> Self {
        Self { own: Some(own), ..self }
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

    /// The rules that one frame matches. Its line plays no part.
    pub fn matches(&self, frame: &Frame, in_own_binary: bool) -> Matches {
        if frame.kernel {
            return Matches { role: Role::Library, ..Matches::default() };
        }
        let spellings = spellings::spellings(&frame.function);
        let first = |set: &'static RuleSet| set.rules.iter().find(|rule| rule.matches(&spellings, frame));
        let own = self.own.and_then(|own| {
            let in_code = first(&own.code).filter(|rule| rule.phase != "caller");
            in_code.or_else(|| first(&own.dependencies).filter(|_| in_own_binary))
        });
        let user = self.user.rules.iter().position(|rule| rule.matches(&spellings, frame));
        let library = if own.is_some() || frame.binary == Frame::PYTHON { None } else { first(&LIBRARIES) };
        let phase_rule = user.map(|index| &self.user.rules[index]).or(library);
        Matches { user, own, library, role: self.role(frame, &spellings, phase_rule) }
    }

    /// The phase of a stack, and the rule that chose it. `frames` go from the innermost out.
    pub fn phase(&self, frames: &[Matches], in_own_process: bool) -> (String, Option<RuleMatch>) {
        let own = || frames.iter().enumerate().filter_map(|(depth, frame)| Some((depth, frame.own?)));
        let is_own = in_own_process || own().next().is_some();
        let innermost = || {
            frames.iter().enumerate().find_map(|(depth, frame)| {
                let built_in = if is_own { frame.own } else { frame.library };
                Some((depth, frame.user.map(|index| &self.user.rules[index]).or(built_in)?))
            })
        };
        // All that tier work calls is timed with it.
        match own().find(|(_, rule)| rule.phase == Row::Tier.key()).or_else(innermost) {
            Some((depth, rule)) => {
                (rule.phase.clone(), Some(RuleMatch { rule: rule.to_string(), depth: depth as u32 }))
            }
            None => (UNMATCHED_PHASE.to_owned(), None),
        }
    }
}

#[derive(Debug)]
struct Rule {
    phase: String,
    subject: Subject,
    pattern: WildMatch,
    built_in: bool,
}

impl Rule {
    fn matches(&self, spellings: &[Cow<'_, str>], frame: &Frame) -> bool {
        match self.subject {
            Subject::Function => spellings.iter().any(|spelling| self.pattern.matches(spelling)),
            Subject::File => frame.file.as_ref().is_some_and(|file| matches_path(&self.pattern, file)),
            Subject::Binary => self.pattern.matches(&frame.binary),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.subject {
            Subject::Function => "",
            Subject::File => "file ",
            Subject::Binary => "binary ",
        };
        write!(formatter, "{subject}{} ({})", self.pattern, if self.built_in { "built in" } else { "rules file" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Function,
    File,
    Binary,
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
