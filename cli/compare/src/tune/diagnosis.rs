//! What ails a program, and so which cures fit.

use faultline_account::Row;
use faultline_account::text::{bytes, count};
use faultline_host::{huge_page_size, page_size};

use faultline_results::text::percent;
use faultline_results::tuning::Diagnosis;
use faultline_results::{ProbedRun, Run};

/// Fewer repeat faults than this cost a millisecond or two.
const NOTABLE_REPEATS: u64 = 1000;
/// A program of fewer huge pages than this has little to gain from them.
const NOTABLE_HUGE_PAGES: u64 = 4;

pub(super) fn of(plain: &Run, probed: Option<&ProbedRun>) -> Diagnosis {
    let measurement = probed.map(|run| &run.measurement);
    let (fault_count, peak_resident_bytes) = (plain.fault_count.unwrap_or(0), plain.peak_resident_bytes.unwrap_or(0));
    let beyond_peak = fault_count.saturating_sub(peak_resident_bytes / page_size() as u64);
    let memory_share = measurement.and_then(|measurement| {
        let rows = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise];
        let memory_ns: u64 = rows.iter().map(|row| measurement.account.get(row)).sum::<Option<u64>>()?;
        let cpu_ns = measurement.witness.cpu_ns?.saturating_sub(measurement.account.get(&Row::Probe).unwrap_or(0));
        Some((memory_ns as f64 / cpu_ns.max(1) as f64).min(1.0))
    });
    let mut diagnosis = Diagnosis {
        findings: Vec::new(),
        fault_count,
        repeat_faults: measurement.and_then(|probed| probed.faults.repeat).unwrap_or(beyond_peak).min(fault_count),
        memory_share,
        peak_resident_bytes,
        huge_bytes: plain.huge_bytes,
    };
    diagnosis.findings = describe(&diagnosis, plain.cpu_ns.is_some_and(|cpu_ns| cpu_ns < plain.wall_ns / 4));
    diagnosis
}

/// Whether it gives back memory that it soon needs again.
pub(super) fn churns(diagnosis: &Diagnosis) -> bool {
    diagnosis.repeat_faults >= NOTABLE_REPEATS.max(diagnosis.fault_count / 20)
}

/// Whether it has enough memory in small pages for huge ones to matter.
pub(super) fn has_small_pages(diagnosis: &Diagnosis) -> bool {
    let small_bytes = diagnosis.peak_resident_bytes.saturating_sub(diagnosis.huge_bytes.unwrap_or(0));
    small_bytes >= NOTABLE_HUGE_PAGES * huge_page_size() as u64
}

fn describe(diagnosis: &Diagnosis, mostly_waits: bool) -> Vec<String> {
    let (faults, peak) = (count(diagnosis.fault_count), bytes(diagnosis.peak_resident_bytes));
    let huge = diagnosis.huge_bytes.map(|huge| format!(", {} of it in huge pages", bytes(huge))).unwrap_or_default();
    let mut findings = vec![format!("The program takes {faults} page faults and peaks at {peak} resident{huge}.")];
    findings.extend(
        diagnosis
            .memory_share
            .map(|share| format!("Faults and mapping memory take {} of its CPU time.", percent(share))),
    );
    if churns(diagnosis) {
        let share = percent(diagnosis.repeat_faults as f64 / diagnosis.fault_count as f64);
        findings
            .push(format!("About {share} of the faults are repeats: it gives memory back and soon needs it again."));
    } else if !has_small_pages(diagnosis) {
        findings.push("It has few repeat faults and little memory in small pages.".to_owned());
    }
    findings.extend(
        mostly_waits.then(|| "It is off the CPU for most of its time, which no cure here shortens.".to_owned()),
    );
    findings
}
