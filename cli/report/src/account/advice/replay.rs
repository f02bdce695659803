//! Advice for a replay, drawn from its largest row.

use faultline_account::text::shell_word;
use faultline_account::{Probes, Row, ThreadRole};

use super::{KERNEL_UNSEEN, about_measuring, leads};
use crate::account::StatText;

impl StatText<'_> {
    pub(super) fn replay_advice(&self, row: &Row) -> String {
        if let Some(advice) = about_measuring(row) {
            return advice.to_owned();
        }
        let outcome = self.outcome;
        let format = outcome.and_then(|outcome| outcome.cpus.first()?.format.as_deref());
        let is_cold = outcome.and_then(|outcome| outcome.trace_cached_share).is_some_and(|share| share < 0.9);
        let huge = outcome.and_then(|outcome| outcome.huge_bytes.zip(outcome.resident_bytes));
        let has_huge_pages = huge.is_some_and(|(huge, resident)| huge > resident / 2);
        let decompresses = self.measurement.threads.iter().any(|thread| {
            thread.role == ThreadRole::Helper && thread.account.get(&Row::Parse) > self.measurement.virtual_ns
        });
        // Standard input cannot be read a second time.
        let trace = match self.subject {
            [trace] if !matches!(trace.as_str(), "-" | "standard input") && !super::has_lost_bytes(trace) => {
                shell_word(trace)
            }
            _ => "TRACE".to_owned(),
        };
        let vary = |finding: &str, options: &str| format!("{finding} Try: faultline compare --vary {options} {trace}");
        match row {
            // Its raw form would be far larger, and no faster to replay.
            Row::Parse | Row::Blocked if format == Some("packed") && !is_cold => {
                format!(
                    "Unpacking the trace leads, so the guest costs little. For its locality: faultline inspect {trace}"
                )
            }
            Row::Parse if decompresses || format.is_some_and(|format| format != "raw") => {
                format!("Parsing leads. A raw trace is fastest. Try: faultline convert {trace} -o raw.bin")
            }
            Row::Parse => vary("Decoding the trace leads, so little is left to gain.", "backend=noop,fast"),
            Row::Hash => vary("Finding pages leads.", "backend=fast,map --vary hasher=fx,sip"),
            Row::Access if has_huge_pages || !self.offers_huge_pages => {
                format!("Guest accesses lead. For their locality: faultline inspect {trace}")
            }
            Row::Access => vary("Guest accesses lead.", "thp=none,madvise"),
            Row::Tier => "Moving pages between tiers leads. Try a larger --resident.".to_owned(),
            Row::FaultTrace | Row::Blocked if is_cold => {
                "Reading the trace from disk leads. Run it again, now that more is cached.".into()
            }
            Row::FaultTrace => vary("Faults on the trace lead.", "input=read,mmap"),
            Row::FaultGuest if has_huge_pages => vary("Clearing new huge pages leads.", "prefault"),
            Row::FaultGuest if outcome.is_some_and(|outcome| outcome.thp_disabled) => {
                "Guest faults lead, and an inherited PR_SET_THP_DISABLE denies huge pages. See: faultline doctor".into()
            }
            Row::FaultGuest if !self.offers_huge_pages => {
                vary("Guest faults lead, and this host has huge pages off.", "prefault")
            }
            Row::FaultGuest => vary("Guest faults lead.", "thp=none,madvise"),
            Row::Mmap | Row::Munmap | Row::Madvise => vary("Mapping calls lead.", "cache=off,both"),
            Row::KernelOther if self.measurement.probes == Probes::Fallback => KERNEL_UNSEEN.to_owned(),
            Row::KernelOther => vary("Reads and other system calls lead.", "input=read,mmap"),
            Row::Blocked if decompresses => {
                format!("Waiting for decompression leads. Try: faultline convert {trace} -o raw.bin")
            }
            Row::Blocked => "Waiting for input leads. Try replaying from a local file.".to_owned(),
            Row::Runqueue => {
                "Waiting for a CPU leads. Try again when the machine is quieter, or with fewer threads.".into()
            }
            row => self.look_inside(&leads(row), &trace),
        }
    }
}
