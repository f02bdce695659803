//! The table of cures, and which of them fit a program.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use faultline_results::Goal;
use faultline_results::tuning::{Diagnosis, HugePages};
use regex_lite::Regex;
use serde::Deserialize;

use super::cure::{Aim, Cure, Setting};
use super::diagnosis::{self, Symptom};
use super::host::Host;
use crate::engine::Program;

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(include_str!("cures.toml")).expect("a test reads it"));

#[derive(Deserialize)]
struct Table {
    lists: BTreeMap<String, String>,
    allocator: Vec<Allocator>,
    cure: Vec<Row>,
}

/// An allocator that can be preloaded.
#[derive(Deserialize)]
pub(super) struct Allocator {
    pub(super) name: String,
    pub(super) libraries: Vec<String>,
    /// Debian's package.
    package: String,
}

/// A setting, and the programs that it fits.
#[derive(Deserialize)]
struct Row {
    #[serde(flatten)]
    setting: Setting,
    goals: Vec<Goal>,
    /// The program must map a file whose name begins with one of these.
    #[serde(default)]
    maps: Vec<String>,
    /// It must show all of these.
    #[serde(default)]
    when: Vec<Symptom>,
    /// Patterns that its command line or the user's variables must match, and must not.
    only: Option<String>,
    unless: Option<String>,
    /// It is also tried together with each cure of this aim, since it may help only then.
    with: Option<Aim>,
}

pub(super) fn allocators() -> &'static [Allocator] {
    &TABLE.allocator
}

/// What parts the items of `variable`, if it holds a list. jemalloc's may have a prefix.
pub(super) fn separator(variable: &str) -> Option<&'static str> {
    TABLE.lists.iter().find(|(list, _)| variable.ends_with(*list)).map(|(_, separator)| separator.as_str())
}

/// The variables that cures set.
pub(super) fn variables() -> impl Iterator<Item = String> {
    TABLE.cure.iter().flat_map(|row| row.setting.set.keys()).chain(TABLE.lists.keys()).cloned()
}

/// What decides which cures fit.
pub(super) struct Patient<'a> {
    pub(super) goal: Goal,
    pub(super) program: &'a Program,
    pub(super) diagnosis: &'a Diagnosis,
    pub(super) host: &'a Host,
}

impl Patient<'_> {
    /// The cures that fit, the likeliest first.
    pub(super) fn cures(&self) -> Vec<Cure> {
        let preloads: Vec<Cure> = allocators().iter().filter_map(|allocator| self.preload(allocator)).collect();
        let mut cures = Vec::new();
        for row in TABLE.cure.iter().filter(|row| self.fits(row)) {
            let cure = Cure::of(self.filled(&row.setting));
            match row.setting.uses.as_deref().filter(|&name| !self.program.uses.contains(name)) {
                Some(name) => {
                    cures.extend(preloads.iter().filter(|it| it.preloads() == Some(name)).flat_map(|it| it.with(&cure)))
                }
                None => {
                    let partners = cures.iter().chain(&preloads).filter(|it: &&Cure| it.settings.len() == 1);
                    let pairs: Vec<Cure> = partners
                        .filter(|it| row.with.is_some_and(|aim| it.has(aim)))
                        .flat_map(|it| it.with(&cure))
                        .collect();
                    cures.extend([cure].into_iter().chain(pairs));
                }
            }
        }
        cures.extend(preloads);
        let promise = |cure: &Cure| diagnosis::promise(self, cure) / cure.settings.len() as f64;
        cures.sort_by(|one, other| promise(other).total_cmp(&promise(one)));
        cures
    }

    /// What was left out, and why.
    pub(super) fn notes(&self) -> Vec<String> {
        let missing = allocators().iter().filter(|allocator| !self.host.allocators.contains_key(&allocator.name));
        let missing: Vec<String> =
            missing.map(|allocator| format!("{} ({})", allocator.name, allocator.package)).collect();
        let preloads = match self.bar_to_preloads() {
            Some(_) if self.program.uses.contains("go") => None,
            Some(why) => Some(format!("No allocator was preloaded: {why}.")),
            None => (!missing.is_empty()).then(|| format!("Not installed, and so not tried: {}.", missing.join(", "))),
        };
        let ban = self.host.thp.ban().filter(|_| self.goal == Goal::Time && diagnosis::has_small_pages(self.diagnosis));
        preloads.into_iter().chain(ban.map(|ban| format!("Huge pages were not tried: {ban}."))).collect()
    }

    /// Why no allocator may be preloaded. One block that crosses from one allocator to another can crash a program.
    fn bar_to_preloads(&self) -> Option<String> {
        let program = self.program;
        Some(match program.own_allocators.first() {
            Some(own) => format!("the program has its own, in {own}"),
            None if !program.loads_glibc || !program.uses.contains("glibc") => {
                "the program was not seen to load glibc, so it may be static".to_owned()
            }
            None if !program.calls_malloc && program.heaps.classic_bytes < 1 << 20 => {
                "the program does not call malloc".to_owned()
            }
            None => return None,
        })
    }

    fn preload(&self, Allocator { name, .. }: &Allocator) -> Option<Cure> {
        let is_welcome = self.bar_to_preloads().is_none() && !self.program.uses.contains(name);
        Some(Cure::of(Setting {
            name: format!("{name} replaces malloc"),
            aim: Aim::Allocate,
            uses: Some(name.clone()),
            set: [("LD_PRELOAD".to_owned(), self.host.allocators.get(name).filter(|_| is_welcome)?.clone())].into(),
            huge_pages: HugePages::Unchanged,
            caveat: None,
        }))
    }

    fn fits(&self, row: &Row) -> bool {
        let given = self.host.variables.iter().map(|(variable, value)| format!(" {variable}={value}"));
        let options = self.program.words.clone() + &given.collect::<String>();
        let is_found = |pattern: &String| Regex::new(pattern).expect("a test reads it").is_match(&options);
        let is_mapped = |start: &String| self.program.files.iter().any(|file| file.starts_with(start));
        row.goals.contains(&self.goal)
            && (row.maps.is_empty() || row.maps.iter().any(is_mapped))
            && row.when.iter().all(|symptom| symptom.shows(self))
            && row.only.iter().all(is_found)
            && !row.unless.iter().any(is_found)
            && !row.setting.set.keys().any(|variable| self.host.opaque_variables.contains(variable))
    }

    /// `setting` with this program's sizes, and under the names that its own jemalloc reads.
    fn filled(&self, setting: &Setting) -> Setting {
        let peak_bytes = self.diagnosis.peak_resident_bytes;
        let percent = (200.0 * peak_bytes as f64 / self.host.memory_bytes.max(1) as f64).clamp(0.01, 100.0);
        let mut set = BTreeMap::new();
        for (variable, value) in &setting.set {
            let value = value
                .replace("{percent_for_twice_the_peak}", &format!("{percent:.2}"))
                .replace("{four_times_the_peak}", &format!("{}MiB", (peak_bytes >> 18).max(64)));
            let own = &self.program.jemalloc_variables;
            let names =
                if variable == "MALLOC_CONF" && !own.is_empty() { own.iter().collect() } else { vec![variable] };
            set.extend(names.into_iter().map(|name| (name.clone(), value.clone())));
        }
        Setting { set, ..setting.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{c_program, host};
    use super::*;

    fn cures(goal: Goal, program: &Program, host: &Host) -> Vec<Cure> {
        let diagnosis =
            Diagnosis { fault_count: 9000, repeat_faults: 8000, peak_resident_bytes: 1 << 30, ..Diagnosis::default() };
        Patient { goal, program, diagnosis: &diagnosis, host }.cures()
    }

    /// Each cure's variables, as a shell would show them.
    fn lines(goal: Goal, program: &Program, host: &Host) -> Vec<String> {
        let line = |cure: &Cure| {
            cure.launch(&host.variables).environment.iter().map(|(name, value)| format!("{name}={value} ")).collect()
        };
        cures(goal, program, host).iter().map(line).collect()
    }

    fn set(names: &[&str]) -> std::collections::BTreeSet<String> {
        names.iter().map(|&name| name.to_owned()).collect()
    }

    #[test]
    fn every_row_is_sound_and_none_turns_a_bound_off() {
        let names: std::collections::BTreeSet<_> = TABLE.cure.iter().map(|row| &row.setting.name).collect();
        assert_eq!(names.len(), TABLE.cure.len());
        for Row { setting, only, unless, .. } in &TABLE.cure {
            assert!(only.iter().chain(unless).all(|pattern| Regex::new(pattern).is_ok()), "{setting:?}");
            assert_ne!(setting.set.is_empty(), setting.huge_pages == HugePages::Unchanged, "{setting:?}");
            assert!(
                !setting
                    .set
                    .values()
                    .any(|value| value.contains("dirty_decay_ms:-1") || ["-1", "off"].contains(&value.as_str())),
                "{setting:?}"
            );
        }
    }

    #[test]
    fn a_program_with_its_own_allocator_gets_only_that_ones_settings() {
        let program = Program {
            uses: set(&["jemalloc"]),
            own_allocators: set(&["prover"]),
            jemalloc_variables: set(&["_RJEM_MALLOC_CONF"]),
            ..c_program()
        };
        let host = Host { variables: [("_RJEM_MALLOC_CONF".to_owned(), "tcache:false".to_owned())].into(), ..host() };
        for goal in [Goal::Time, Goal::Memory] {
            let lines = lines(goal, &program, &host);
            assert!(!lines[0].is_empty(), "{lines:?}");
            assert!(
                lines.iter().all(|line| line.is_empty() || line.starts_with("_RJEM_MALLOC_CONF=tcache:false,")),
                "{lines:?}"
            );
        }
    }

    #[test]
    fn settings_that_help_only_together_are_tried_together() {
        let program = Program { uses: set(&["glibc", "python"]), has_threads: true, ..c_program() };
        let lines = lines(Goal::Time, &program, &host());
        for parts in [["trim_threshold", "top_pad"], ["libmimalloc", "PYTHONMALLOC=malloc"], ["MALLOC_ARENA_MAX", "=1"]]
        {
            assert!(lines.iter().any(|line| parts.iter().all(|part| line.contains(part))), "{parts:?} in {lines:?}");
        }
        assert!(
            lines[0].contains("mmap_max=0")
                && !lines.iter().any(|line| line.contains("PRELOAD") && line.contains("GLIBC"))
        );
    }

    #[test]
    fn the_users_own_choices_and_the_hosts_pool_are_respected() {
        let java = |words: &str| {
            lines(Goal::Time, &Program { files: set(&["libjvm.so"]), words: words.to_owned(), ..c_program() }, &host())
                .concat()
        };
        assert!(java("java A").contains("UseParallelGC") && java("java A").contains("InitialRAMPercentage=12.50 "));
        assert!(!java("java -XX:+UseZGC A").contains("GC ") && !java("java -Xms1g A").contains("InitialRAM"));
        let takes_from_pool = |has_hugetlb_pool| {
            lines(Goal::Time, &c_program(), &Host { has_hugetlb_pool, ..host() }).concat().contains("LARGE_OS")
        };
        assert!(takes_from_pool(false) && !takes_from_pool(true));
    }
}
