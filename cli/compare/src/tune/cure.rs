//! A cure: one or more settings that are applied together, and how to tell that each did something.

use std::collections::{BTreeMap, BTreeSet};

use faultline_process::advice::{Advice, Launch, Scope};
use faultline_results::Arm;
use faultline_results::tuning::{HugePages, Site};
use serde::{Deserialize, Serialize};

use super::table;

/// What a setting is meant to do. Two of one aim are never tried together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Aim {
    /// To put another allocator in glibc's place.
    Allocate,
    /// To send a runtime's objects to that allocator.
    UseMalloc,
    KeepMemory,
    /// To keep the heaps of threads.
    KeepHeaps,
    /// To let one thread use what another has freed.
    ShareMemory,
    ReturnMemory,
    MoreHugePages,
    FewerHugePages,
    CollectLess,
    CollectMore,
    Collector,
    YoungSize,
}

impl Aim {
    /// The causes that it treats, by their names in a diagnosis.
    pub(super) fn treats(self) -> &'static [&'static str] {
        match self {
            Self::Allocate => &["allocation", "lock_waits"],
            Self::UseMalloc => &["repeat_faults"],
            Self::KeepMemory | Self::KeepHeaps => &["repeat_faults", "mapping_calls", "shootdowns", "lock_waits"],
            Self::ShareMemory => &["freed_but_held", "many_arenas"],
            Self::ReturnMemory => &["freed_but_held"],
            Self::MoreHugePages => &["first_touch", "read_before_write", "tlb_misses"],
            Self::FewerHugePages => &["huge_padding", "stalls", "copy_on_write"],
            Self::CollectLess | Self::CollectMore | Self::Collector | Self::YoungSize => &["garbage_collection"],
        }
    }
}

/// One thing to set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setting {
    /// What it does, as a clause.
    pub(super) name: String,
    pub(super) aim: Aim,
    /// The allocator or runtime that it is for.
    pub(super) uses: Option<String>,
    #[serde(default)]
    pub(super) set: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) huge_pages: HugePages,
    pub(super) caveat: Option<String>,
}

impl Setting {
    fn allocator(&self) -> Option<&str> {
        self.uses.as_deref().filter(|&name| name == "glibc" || name.ends_with("malloc"))
    }

    fn excludes(&self, other: &Self) -> bool {
        let aims = [self.aim, other.aim];
        self.aim == other.aim
            || (aims.contains(&Aim::MoreHugePages) && aims.contains(&Aim::FewerHugePages))
            || self.allocator().zip(other.allocator()).is_some_and(|(one, another)| one != another)
            // The sites of advice for all are those of the program as it is, so with another cure it has no line to give.
            || [self, other].iter().any(|setting| setting.huge_pages == HugePages::All)
    }

    /// What shows that it did nothing, given the runs `with` and `without` it.
    pub(super) fn lack_of_effect(&self, with: &Arm, without: &Arm) -> Option<&'static str> {
        let faults = with.fault_count.zip(without.fault_count)?;
        let differ = |(one, other): (u64, u64)| one.abs_diff(other) > other / 50;
        match self.aim {
            // A watched run checks the first. The second shows only in the time.
            Aim::Allocate | Aim::Collector => None,
            Aim::KeepMemory | Aim::KeepHeaps | Aim::MoreHugePages => {
                (faults.0 > faults.1 || !differ(faults)).then_some("spared no page faults")
            }
            _ => (!differ(faults) && !with.peak_resident_bytes.zip(without.peak_resident_bytes).is_some_and(differ))
                .then_some("changed neither page faults nor memory"),
        }
    }
}

/// One way to run the command. The baseline has no settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cure {
    pub(super) settings: Vec<Setting>,
    /// What faultline advises, once a survey has shown that, and the code that makes it.
    pub(super) scope: Option<Scope>,
    pub(super) sites: Vec<Site>,
}

impl Cure {
    pub(super) fn of(setting: Setting) -> Self {
        Self { settings: vec![setting], ..Self::default() }
    }

    pub(super) fn name(&self) -> String {
        let names: Vec<&str> = self.settings.iter().map(|setting| setting.name.as_str()).collect();
        match names.split_last() {
            None => "baseline".to_owned(),
            Some((only, [])) => (*only).to_owned(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        }
    }

    /// Both cures at once, if they go together and each adds something.
    pub(super) fn with(&self, other: &Self) -> Option<Self> {
        let added: Vec<&Setting> = other.settings.iter().filter(|setting| !self.settings.contains(setting)).collect();
        let clashes = added.iter().any(|new| self.settings.iter().any(|old| old.excludes(new)));
        let settings = self.settings.iter().chain(added).cloned().collect();
        let advised = if self.scope.is_some() { self } else { other };
        (!clashes && !self.includes(other) && !other.includes(self)).then(|| Self { settings, ..advised.clone() })
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.settings.iter().all(|setting| self.settings.contains(setting))
    }

    /// The one setting that this adds to `other`, if that is all their difference.
    pub(super) fn step_from(&self, other: &Self) -> Option<&Setting> {
        let is_step = self.includes(other) && self.settings.len() == other.settings.len() + 1;
        self.settings.iter().find(|setting| is_step && !other.settings.contains(setting))
    }

    pub(super) fn has(&self, aim: Aim) -> bool {
        self.settings.iter().any(|setting| setting.aim == aim)
    }

    pub(super) fn treats(&self) -> BTreeSet<&'static str> {
        self.settings.iter().flat_map(|setting| setting.aim.treats()).copied().collect()
    }

    /// The allocator that it preloads.
    pub(super) fn preloads(&self) -> Option<&str> {
        self.settings.iter().find(|setting| setting.aim == Aim::Allocate)?.uses.as_deref()
    }

    pub(super) fn huge_pages(&self) -> HugePages {
        let mut asked = self.settings.iter().map(|setting| setting.huge_pages);
        asked.find(|&asked| asked != HugePages::Unchanged).unwrap_or_default()
    }

    /// How to start the command for a user whose variables are `given`.
    pub(super) fn launch(&self, given: &BTreeMap<String, String>) -> Launch {
        let mut environment = BTreeMap::<String, String>::new();
        for (variable, value) in self.settings.iter().flat_map(|setting| &setting.set) {
            let earlier = environment.get(variable).or(given.get(variable)).filter(|earlier| !earlier.is_empty());
            let value = match earlier.zip(table::separator(variable)) {
                // The first library wins, and in the other lists the last item.
                Some((earlier, separator)) if variable == "LD_PRELOAD" => format!("{value}{separator}{earlier}"),
                Some((earlier, separator)) => format!("{earlier}{separator}{value}"),
                None => value.clone(),
            };
            environment.insert(variable.clone(), value);
        }
        let advice = self.scope.clone().map(|scope| Advice { scope, is_sham: false });
        Launch { environment, denies_huge_pages: self.huge_pages() == HugePages::None, advice }
    }

    /// How much it takes to ship: a point for a setting, and more for a library or a change to the program.
    pub(super) fn complexity(&self) -> usize {
        let change = match self.huge_pages() {
            HugePages::Unchanged => 0,
            HugePages::None => 4,
            HugePages::Sites => 5,
            HugePages::All => 20,
        };
        self.settings.len() + 2 * usize::from(self.has(Aim::Allocate)) + change
    }
}
