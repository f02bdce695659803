//! The host's side of transparent huge pages, and whether each arm got what it asked for.
//!
//! Only what the runs obtained decides that. The host's settings serve to name the cause.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Arm, Run};
use faultline_account::text::{bytes, count, duration};
use faultline_account::{MappingPurpose, SmallPageCause};

/// What the host offered when a comparison began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HugePageHost {
    /// The mode that governs huge pages of the full size: `always`, `madvise` or `never`. None without THP.
    pub enabled: Option<String>,
    /// When a fault compacts memory to get one.
    pub defrag: Option<String>,
    /// The size of a huge page.
    pub page_bytes: Option<u64>,
    /// The smaller huge sizes that the kernel knows, rising.
    pub smaller_sizes: Vec<HugeSize>,
    /// Whether PR_SET_THP_DISABLE was inherited, and so passed on to every run.
    pub disabled_for_process: bool,
    /// Whether it was inherited with PR_THP_DISABLE_EXCEPT_ADVISED. `enabled` is then `madvise` at most.
    pub only_advised_for_process: bool,
    /// Free memory, by /proc/buddyinfo.
    pub free_bytes: Option<u64>,
    /// The part of it in blocks that make huge pages without compaction.
    pub free_huge_bytes: Option<u64>,
}

/// A multi-size THP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HugeSize {
    /// Its size.
    pub bytes: u64,
    /// Its mode: `always`, `inherit`, `madvise` or `never`.
    pub enabled: String,
}

/// Misses of a model of the data TLB, for hosts that have no counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimulatedTlb {
    /// The accesses that went through the model.
    pub accesses: u64,
    /// Whether those were all that the trace holds.
    pub whole_trace: bool,
    /// The model's entries.
    pub entries: u64,
    /// Misses with 4 KiB pages.
    pub misses_4k: u64,
    /// Misses with 2 MiB pages.
    pub misses_2m: u64,
}

impl HugePageHost {
    /// What rules out huge pages for every run, however often it is repeated.
    pub fn ban(&self) -> Option<&'static str> {
        match self.enabled.as_deref() {
            _ if self.disabled_for_process => {
                Some("faultline inherited PR_SET_THP_DISABLE; start it from a process that has not set that")
            }
            Some("never") => Some("the host's THP mode is never; see /sys/kernel/mm/transparent_hugepage/enabled"),
            None => Some("this kernel shows no transparent huge pages in /sys/kernel/mm"),
            Some(_) => None,
        }
    }

    fn promises_huge_pages(&self, arm: &Arm) -> bool {
        match arm.setup.thp.as_str() {
            "none" => false,
            "system" => self.enabled.as_deref() == Some("always"),
            _ => true,
        }
    }

    /// Whether more than a tenth of the guest, and more than the last huge page's worth, was in small pages.
    fn fell_short(&self, run: &Run) -> bool {
        let (Some(huge), Some(resident)) = (run.huge_bytes, run.guest_resident_bytes) else { return false };
        let slack = if self.ban().is_some() { 0 } else { self.page_bytes.unwrap_or(0) };
        resident.saturating_sub(huge) > slack.max(resident / 10)
    }

    fn short_runs(&self, arm: &Arm) -> usize {
        arm.runs.iter().filter(|run| self.promises_huge_pages(arm) && self.fell_short(run)).count()
    }

    /// The likeliest reason that `arm` got few huge pages or none.
    fn cause(&self, arm: &Arm) -> String {
        let fallbacks = arm.total_of(|run| run.host_fallbacks).unwrap_or(0);
        let footprint = arm.memory_of(|run| run.guest_resident_bytes.or(run.peak_resident_bytes));
        let is_command = arm.memory_of(|run| run.guest_resident_bytes).is_none();
        if let Some(ban) = self.ban() {
            ban.to_owned()
        } else if let Some((purpose, resident, cause)) = largest_in_small_pages(arm) {
            format!("{} of {purpose} memory stayed in small pages ({})", bytes(resident), cause.text())
        } else if fallbacks > 0 {
            let free = self.free_huge_bytes.map(|free| format!(", and {} was free in huge blocks", bytes(free)));
            let free = free.unwrap_or_default();
            format!("memory is fragmented or short: {} faults fell back to small pages{free}", count(fallbacks))
        } else if !self.promises_huge_pages(arm) {
            "the host's THP mode is madvise, so only memory that is advised gets them".to_owned()
        } else if footprint <= self.page_bytes || (is_command && footprint.is_some()) {
            let unit = if is_command { " in any one mapping" } else { "" };
            format!("it touches less memory than one huge page{unit}")
        } else if arm.setup.thp == "collapse" {
            "the kernel refused MADV_COLLAPSE, which needs Linux 6.1 and memory that is not fragmented".to_owned()
        } else {
            "the kernel counted no fallback, so its mappings may be too small, unaligned or not anonymous".to_owned()
        }
    }

    /// A sentence for the first arm that mostly did not get what it asked for.
    fn denial(&self, arms: &[Arm]) -> Option<String> {
        arms.iter().find_map(|arm| {
            let (name, huge) = (arm.name(), arm.huge_bytes?);
            // Pages from the hugetlb pool are not THP's to deny.
            let pool = arm.memory_of(|run| Some(run.mappings.get(MappingPurpose::Hugetlb.key())?.huge_bytes));
            if arm.setup.thp == "none" && huge > pool.unwrap_or(0) {
                return Some(format!("{name} asked for no huge pages but got {}", bytes(huge)));
            }
            let resident = arm.median_of(|run| run.guest_resident_bytes)?;
            (2 * self.short_runs(arm) >= arm.runs.len()).then(|| {
                let (huge, resident, cause) = (bytes(huge), bytes(resident), self.cause(arm));
                format!("{name} asked for huge pages but got {huge} of {resident}: {cause}")
            })
        })
    }

    /// Why a comparison of THP settings compared something else, if it did.
    pub fn objection(&self, arms: &[Arm]) -> Option<String> {
        let settings: BTreeSet<_> = arms.iter().filter_map(|arm| arm.setup.settings.get("thp")).collect();
        if settings.is_empty() {
            return None;
        }
        self.denial(arms).or_else(|| {
            let hopeful = arms.iter().find(|arm| arm.setup.thp != "none")?;
            if settings.len() == 1 || arms.iter().any(|arm| arm.huge_bytes.is_some_and(|huge| huge > 0)) {
                return None;
            }
            Some(match (hopeful.huge_bytes, self.ban()) {
                (None, None) => format!("{} ended too soon to see whether it got huge pages", hopeful.name()),
                _ => format!("{} got no huge pages: {}", hopeful.name(), self.cause(hopeful)),
            })
        })
    }

    /// What else a reader should know: huge pages missed, and what those obtained cost in memory and stalls.
    pub(super) fn notes(&self, arms: &[Arm]) -> Vec<String> {
        if self.objection(arms).is_some() {
            return Vec::new();
        }
        if let Some(denial) = self.denial(arms) {
            return vec![format!("{denial}.")];
        }
        let mut notes = Vec::new();
        for arm in arms.iter().filter(|arm| arm.setup.thp != "none") {
            let (name, short) = (arm.name(), self.short_runs(arm));
            if short > 0 {
                let (runs, cause) = (arm.runs.len(), self.cause(arm));
                notes.push(format!("{name} was short of huge pages in {short} of {runs} runs: {cause}."));
            }
            if arm.setup.settings.contains_key("thp") && arm.setup.thp == "system" && arm.huge_bytes == Some(0) {
                notes.push(format!("{name} got no huge pages: {}.", self.cause(arm)));
            } else if arm.setup.settings.contains_key("thp")
                && largest_in_small_pages(arm).is_some_and(|(_, small, _)| Some(small * 4) > arm.peak_resident_bytes)
            {
                notes.push(format!("In {name}, {}.", self.cause(arm)));
            }
            if let Some(twin) = arms.iter().find(|other| is_small_page_twin(arm, other)) {
                notes.extend(waste(arm, twin));
                notes.extend(stalls(arm));
            }
        }
        notes
    }
}

/// In a command's warm-up, the kind of mapping with the most memory in small pages: its name, that memory, and why.
fn largest_in_small_pages(arm: &Arm) -> Option<(&str, u64, SmallPageCause)> {
    let kinds = arm.warm_up.as_ref()?.mappings.iter().filter_map(|(purpose, kind)| {
        Some((purpose.as_str(), kind.resident_bytes.saturating_sub(kind.huge_bytes), kind.why_small_pages?))
    });
    kinds.max_by_key(|&(_, small_bytes, _)| small_bytes)
}

/// Whether `other` is `arm` with THP turned off.
fn is_small_page_twin(arm: &Arm, other: &Arm) -> bool {
    let same = |(option, value): (&String, &String)| option == "thp" || other.setup.settings.get(option) == Some(value);
    other.setup.thp == "none" && arm.setup.settings.iter().all(same)
}

fn waste(arm: &Arm, twin: &Arm) -> Option<String> {
    let (with, without) = (arm.peak_resident_bytes?, twin.peak_resident_bytes?);
    (arm.huge_bytes? > 0 && with > without + (without / 10).max(1 << 20)).then(|| {
        let (name, twin, with, without) = (arm.name(), twin.name(), bytes(with), bytes(without));
        format!("Huge pages waste memory here: {name} peaked at {with} resident, and {twin} at {without}.")
    })
}

fn stalls(arm: &Arm) -> Option<String> {
    let probed_ns = arm.probed.iter().map(|run| {
        let stalls = run.measurement.stalls;
        [stalls.compaction, stalls.reclaim].into_iter().flatten().map(|stall| stall.ns).sum::<u64>()
    });
    let timed = arm.total_of(|run| run.host_compaction_stalls).filter(|&stalls| stalls > 0);
    let evidence: Vec<String> = [
        probed_ns.max().filter(|&ns| ns > 0).map(|ns| format!("a probed run spent {} on it", duration(ns))),
        timed.map(|stalls| format!("the host counted {} stalls during its timed runs", count(stalls))),
    ]
    .into_iter()
    .flatten()
    .collect();
    (!evidence.is_empty()).then(|| format!("{} met compaction or reclaim: {}.", arm.name(), evidence.join(", and ")))
}
