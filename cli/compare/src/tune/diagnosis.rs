//! What ails a program, and so which cures fit and what each could gain.

use faultline_account::text::{bytes, count};
use faultline_account::{Probes, Row};
use faultline_host::{huge_page_size, page_size};
use faultline_results::tuning::Diagnosis;
use faultline_results::{Goal, ProbedRun, Run};
use serde::Deserialize;

use super::cure::{Aim, Cure};
use super::table::Patient;

/// Fewer repeat faults than this cost a millisecond or two.
const NOTABLE_REPEATS: u64 = 1000;
/// A program of fewer huge pages than this has little to gain from them.
const NOTABLE_HUGE_PAGES: u64 = 4;

/// What must be so for a cure to fit.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Symptom {
    /// The program gives back memory that it soon needs again.
    Repeats,
    Threads,
    /// It has enough memory in small pages for huge ones to matter, and the host has those.
    SmallPages,
    HugePages,
    /// The host gives huge pages only to memory that is advised.
    NeedsAdvice,
    NoHugetlbPool,
}

impl Symptom {
    pub(super) fn shows(self, &Patient { program, diagnosis, host, .. }: &Patient) -> bool {
        match self {
            Self::Repeats => {
                // Large blocks that are barely touched cost their calls, with few faults.
                let least = if diagnosis.repeat_faults > diagnosis.fault_count / 2 {
                    NOTABLE_REPEATS / 5
                } else {
                    NOTABLE_REPEATS
                };
                diagnosis.repeat_faults >= least.max(diagnosis.fault_count / 20)
                    || ["repeat_faults", "mapping_calls"].iter().any(|&cause| diagnosis.causes.contains_key(cause))
            }
            Self::Threads => program.has_threads,
            Self::SmallPages => has_small_pages(diagnosis) && host.thp.ban().is_none(),
            Self::HugePages => diagnosis.huge_bytes >= Some(huge_page_size() as u64),
            Self::NeedsAdvice => host.thp.enabled.as_deref() == Some("madvise"),
            Self::NoHugetlbPool => !host.has_hugetlb_pool,
        }
    }
}

pub(super) fn has_small_pages(diagnosis: &Diagnosis) -> bool {
    let small_bytes = diagnosis.peak_resident_bytes.saturating_sub(diagnosis.huge_bytes.unwrap_or(0));
    small_bytes >= NOTABLE_HUGE_PAGES * huge_page_size() as u64
}

/// What a watched run shows, and a probed one if there was time for it.
pub(super) fn diagnose(watched: &Run, probed: Option<&ProbedRun>, goal: Goal) -> Diagnosis {
    let (fault_count, peak_resident_bytes) =
        (watched.fault_count.unwrap_or(0), watched.peak_resident_bytes.unwrap_or(0));
    let (faults, peak) = (count(fault_count), bytes(peak_resident_bytes));
    let huge = watched.huge_bytes.map(|huge| format!(", {} of it in huge pages", bytes(huge))).unwrap_or_default();
    let mut diagnosis = Diagnosis {
        findings: vec![format!("The program takes {faults} page faults and peaks at {peak} resident{huge}.")],
        fault_count,
        repeat_faults: fault_count.saturating_sub(peak_resident_bytes / page_size() as u64),
        peak_resident_bytes,
        huge_bytes: watched.huge_bytes,
        ..Diagnosis::default()
    };
    let Some(ProbedRun { measurement, findings, .. }) = probed else { return diagnosis };
    // The fallback's estimate misses children that end between its polls.
    let counted = measurement.faults.repeat.filter(|_| measurement.probes == Probes::Ebpf);
    diagnosis.repeat_faults = counted.unwrap_or(diagnosis.repeat_faults).min(fault_count);
    for finding in findings.iter().filter(|finding| goal == Goal::Time || finding.bytes.is_some()) {
        let cause = serde_json::to_value(finding.cause).ok().and_then(|name| Some(name.as_str()?.to_owned()));
        diagnosis.causes.extend(
            cause.filter(|_| finding.bytes.is_some() == (goal == Goal::Memory)).map(|cause| (cause, finding.share)),
        );
        diagnosis.findings.push(finding.summary.clone());
    }
    let share_of = |rows: &[Row]| {
        let ns: u64 = rows.iter().map(|row| measurement.account.get(row)).sum::<Option<u64>>()?;
        let cpu_ns = measurement.witness.cpu_ns?.saturating_sub(measurement.account.get(&Row::Probe).unwrap_or(0));
        Some((ns as f64 / cpu_ns.max(1) as f64).min(1.0))
    };
    diagnosis.memory_share =
        share_of(&[Row::FaultTrace, Row::FaultGuest, Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise]);
    diagnosis.causes.extend(share_of(&[Row::Phase("alloc".to_owned())]).map(|share| ("allocation".to_owned(), share)));
    diagnosis
}

/// Roughly the share of the cost that `cure` goes for. It only orders the cures, so it guesses where nothing was measured.
pub(super) fn promise(&Patient { diagnosis, program, .. }: &Patient, cure: &Cure) -> f64 {
    let repeats = diagnosis.repeat_faults as f64 / diagnosis.fault_count.max(1) as f64;
    let faults = diagnosis.memory_share.unwrap_or(0.3);
    let guess = |cause| match cause {
        "repeat_faults" => faults * repeats,
        "first_touch" => faults * (1.0 - repeats),
        "garbage_collection" => 0.3,
        "many_arenas" if program.heaps.arenas > 2 => faults + 0.05,
        "allocation" | "tlb_misses" | "freed_but_held" => 0.04,
        _ => 0.0,
    };
    cure.treats().into_iter().map(|cause| diagnosis.causes.get(cause).copied().unwrap_or_else(|| guess(cause))).sum()
}

/// The most that `cure` can speed a program up, where the probes timed all that it goes for.
pub(super) fn most_gain(diagnosis: &Diagnosis, cure: &Cure) -> Option<f64> {
    let spares_only_the_kernel =
        cure.settings.iter().all(|setting| matches!(setting.aim, Aim::KeepMemory | Aim::KeepHeaps));
    let waits: f64 = ["lock_waits", "shootdowns"].iter().filter_map(|&cause| diagnosis.causes.get(cause)).sum();
    let share =
        diagnosis.memory_share.map(|share| share + waits).filter(|&share| spares_only_the_kernel && share < 0.99)?;
    Some((1.0 - share).recip())
}
