//! One line of advice, drawn from the account's largest row.

use super::StatText;
use faultline_account::text::{printable, shell_word};
use faultline_account::{Group, Probes, Row, ThreadRole};

impl StatText<'_> {
    /// What to try next. `None` if nothing was measured.
    pub fn advice(&self) -> Option<String> {
        let (row, _) = self.measurement.account.largest().filter(|&(_, ns)| ns > 0)?;
        let is_program = self.measurement.threads.iter().any(|thread| thread.role == ThreadRole::Program);
        // A thread that waits for its workers or children sleeps as long as they run, which is no finding.
        if is_program
            && *row == Row::Blocked
            && let Some(row) = self.largest_at_work()
        {
            return Some(format!("Sleeping threads aside: {}", self.program_advice(row)));
        }
        Some(match row {
            Row::Runqueue => {
                "Waiting for a CPU leads. Try again when the machine is quieter, or with fewer threads.".into()
            }
            Row::Probe => {
                "Measuring leads, since events are dense. Take times from faultline compare, which runs unprobed."
                    .into()
            }
            Row::Unexplained => "Most of the time is unexplained. Try a longer run, and: faultline doctor".into(),
            Row::KernelOther if self.measurement.probes == Probes::Fallback => {
                "The kernel leads. To see what it did, get the eBPF probes: faultline doctor".into()
            }
            row if is_program => self.program_advice(row),
            row => self.replay_advice(row),
        })
    }

    /// The largest row of user or kernel time, if some thread was at work for most of the run.
    fn largest_at_work(&self) -> Option<&Row> {
        let account = &self.measurement.account;
        let at_work = || account.measured().filter(|(row, _)| matches!(row.group(), Group::User | Group::Kernel));
        let is_busy = at_work().map(|(_, ns)| ns).fold(0, u64::saturating_add) > self.measurement.span_ns / 2;
        at_work()
            .max_by_key(|&(_, ns)| ns)
            .filter(|_| is_busy && self.measurement.threads.len() > 1)
            .map(|(row, _)| row)
    }

    fn replay_advice(&self, row: &Row) -> String {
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
            [trace] if !matches!(trace.as_str(), "-" | "standard input") => shell_word(trace),
            _ => "TRACE".to_owned(),
        };
        let vary = |finding: &str, options: &str| format!("{finding} Try: faultline compare --vary {options} {trace}");
        match row {
            Row::Parse if decompresses || format.is_some_and(|format| format != "raw") => {
                format!("Parsing leads. A raw trace is fastest. Try: faultline convert {trace} -o raw.bin")
            }
            Row::Parse => vary("Decoding the trace leads, so little is left to gain.", "backend=noop,fast"),
            Row::Hash => vary("Finding pages leads.", "backend=fast,map --vary hasher=fx,sip"),
            Row::Access if has_huge_pages => {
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
            Row::FaultGuest => vary("Guest faults lead.", "thp=none,madvise"),
            Row::Mmap | Row::Munmap | Row::Madvise => vary("Mapping calls lead.", "cache=off,both"),
            Row::KernelOther => vary("Reads and other system calls lead.", "input=read,mmap"),
            Row::Blocked if decompresses => {
                format!("Waiting for decompression leads. Try: faultline convert {trace} -o raw.bin")
            }
            Row::Blocked => "Waiting for input leads. Try replaying from a local file.".to_owned(),
            row => format!("{} leads. To see what is in it: faultline record -o run.rec {trace}", describe(row)),
        }
    }

    fn program_advice(&self, row: &Row) -> String {
        let target = match self.subject {
            [flag, pid] if flag == "-p" => format!("-p {}", shell_word(pid)),
            [] => "-- COMMAND".to_owned(),
            words => words.iter().fold("--".to_owned(), |line, word| line + " " + &shell_word(word)),
        };
        let target = if target.len() > 60 { "-- COMMAND" } else { &target };
        match row {
            Row::FaultGuest if target.starts_with("--") => {
                format!(
                    "Anonymous faults lead. For what huge pages do: faultline compare --vary thp=none,system {target}"
                )
            }
            Row::FaultGuest => "Anonymous faults lead. Try huge pages (MADV_HUGEPAGE), or reusing freed memory.".into(),
            Row::FaultTrace => "Faults on files lead. Try reading them into a buffer, or MAP_POPULATE.".into(),
            Row::Mmap | Row::Munmap | Row::Madvise => {
                format!("Mapping calls lead. Try reusing mappings. To list them: faultline trace {target}")
            }
            Row::Blocked => "Sleeping leads: the program waits for input or timers more than it runs.".into(),
            Row::UserOther => format!("Code that no rule names leads. To see it: faultline record -o run.rec {target}"),
            row => format!("{} leads. To see what is in it: faultline record -o run.rec {target}", describe(row)),
        }
    }
}

fn describe(row: &Row) -> String {
    format!("The {} {}", if row.group() == Group::User { "phase" } else { "row" }, printable(row.key()))
}
