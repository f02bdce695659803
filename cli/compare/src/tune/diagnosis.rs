//! What ails a program, and so which cures fit.

use faultline_account::Row;
use faultline_account::text::{bytes, count};
use faultline_host::{huge_page_size, page_size};
use serde::Serialize;

use crate::text::percent;
use crate::{ProbedRun, Run};

/// Fewer repeat faults than this cost a millisecond or two.
const NOTABLE_REPEATS: u64 = 1000;
/// A program of fewer huge pages than this has little to gain from them.
const NOTABLE_HUGE_PAGES: u64 = 4;

/// What one plain and one probed run showed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diagnosis {
    /// The findings, a sentence each.
    pub findings: Vec<String>,
    /// Page faults.
    pub fault_count: u64,
    /// The faults on memory that the program had given back. Without the eBPF probes it is an estimate.
    pub repeat_faults: u64,
    /// The share (0 to 1) of the CPU time that went to faults and to mapping memory. It needs the probes.
    pub memory_share: Option<f64>,
    /// Peak resident memory.
    pub peak_resident_bytes: u64,
    /// The memory in huge pages.
    pub huge_bytes: Option<u64>,
}

impl Diagnosis {
    pub(super) fn of(plain: &Run, probed: Option<&ProbedRun>) -> Self {
        let measurement = probed.map(|run| &run.measurement);
        let (fault_count, peak_resident_bytes) =
            (plain.fault_count.unwrap_or(0), plain.peak_resident_bytes.unwrap_or(0));
        let beyond_peak = fault_count.saturating_sub(peak_resident_bytes / page_size() as u64);
        let memory_share = measurement.and_then(|measurement| {
            let rows = [Row::FaultTrace, Row::FaultGuest, Row::FaultOther, Row::Mmap, Row::Munmap, Row::Madvise];
            let memory_ns: u64 = rows.iter().map(|row| measurement.account.get(row)).sum::<Option<u64>>()?;
            let cpu_ns = measurement.witness.cpu_ns?.saturating_sub(measurement.account.get(&Row::Probe).unwrap_or(0));
            Some((memory_ns as f64 / cpu_ns.max(1) as f64).min(1.0))
        });
        let mut diagnosis = Self {
            findings: Vec::new(),
            fault_count,
            repeat_faults: measurement.and_then(|probed| probed.faults.repeat).unwrap_or(beyond_peak).min(fault_count),
            memory_share,
            peak_resident_bytes,
            huge_bytes: plain.huge_bytes,
        };
        diagnosis.findings = diagnosis.describe(plain.cpu_ns.is_some_and(|cpu_ns| cpu_ns < plain.wall_ns / 4));
        diagnosis
    }

    /// Whether it gives back memory that it soon needs again.
    pub(super) fn churns(&self) -> bool {
        self.repeat_faults >= NOTABLE_REPEATS.max(self.fault_count / 20)
    }

    /// Whether it has enough memory in small pages for huge ones to matter.
    pub(super) fn has_small_pages(&self) -> bool {
        let small_bytes = self.peak_resident_bytes.saturating_sub(self.huge_bytes.unwrap_or(0));
        small_bytes >= NOTABLE_HUGE_PAGES * huge_page_size() as u64
    }

    fn describe(&self, mostly_waits: bool) -> Vec<String> {
        let (faults, peak) = (count(self.fault_count), bytes(self.peak_resident_bytes));
        let huge = self.huge_bytes.map(|huge| format!(", {} of it in huge pages", bytes(huge))).unwrap_or_default();
        let mut findings = vec![format!("The program takes {faults} page faults and peaks at {peak} resident{huge}.")];
        findings.extend(
            self.memory_share
                .map(|share| format!("Faults and mapping memory take {} of its CPU time.", percent(share))),
        );
        if self.churns() {
            let share = percent(self.repeat_faults as f64 / self.fault_count as f64);
            findings.push(format!(
                "About {share} of the faults are repeats: it gives memory back and soon needs it again."
            ));
        } else if !self.has_small_pages() {
            findings.push("It has few repeat faults and little memory in small pages.".to_owned());
        }
        findings.extend(
            mostly_waits.then(|| "It is off the CPU for most of its time, which no cure here shortens.".to_owned()),
        );
        findings
    }
}
