//! What `stat` prints: a heading, the findings, the account, and with `-v` the figures and tables behind it.

use std::fmt::{self, Display, Formatter};

use faultline_account::text::{UNKNOWN, bytes, count, counted, duration, known, printable, quantity};
use faultline_account::{Calls, Group, Measurement, Probes, Row, Signals, Stall, VirtualClock};
use faultline_findings::{Diagnosis, Evidence};

use super::findings;
use super::rows::{RowView, Work, on_cpu_ns};
use crate::document::{self, Block, line};
use crate::outcome::OutcomeText;

/// The cells of a full bar.
const BAR: usize = 12;
/// What is kept of a long command line in the heading, however narrow the terminal.
const SHORTEST_SUBJECT: usize = 12;

/// A measurement for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct StatText<'a> {
    /// What is known of the run.
    pub evidence: Evidence<'a>,
    /// Whether to use a terminal's colours.
    pub colour: bool,
    /// The terminal's columns.
    pub width: usize,
    /// Whether to show every row, figure and table.
    pub is_verbose: bool,
}

impl Display for StatText<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_verbose {
            return writeln!(out, "{}", self.summary().join("\n"));
        }
        let (Evidence { measurement, outcome, .. }, diagnosis) = (self.evidence, self.diagnosis());
        let answer =
            [findings::answer(&diagnosis, usize::MAX, self.width), findings::notes(&diagnosis.notes, self.width)];
        let account = self.account_lines(&Work::of(measurement).rows().collect::<Vec<_>>());
        writeln!(out, "{}\n\n{}\n\n{}\n", self.heading(), answer.concat().join("\n"), account.join("\n"))?;
        self.write_figures(out)?;
        outcome.map_or(Ok(()), |outcome| OutcomeText(outcome).details().fmt(out))?;
        self.tables().try_for_each(|(_, blocks)| write!(out, "\n{}", document::text(&blocks, self.colour)))?;
        if !measurement.caveats.is_empty() {
            write!(out, "\n{}", document::text(&[Block::Notes(measurement.caveats.clone())], self.colour))?;
        }
        Ok(())
    }
}

impl StatText<'_> {
    /// The findings, or why there are none.
    pub fn diagnosis(&self) -> Diagnosis {
        faultline_findings::diagnose(&self.evidence)
    }

    pub(super) fn paint(&self, style: &str, text: impl Display) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_string() }
    }

    pub(super) fn heading(&self) -> String {
        let figures = match self.evidence.outcome {
            Some(outcome) => {
                let rate = quantity(outcome.accesses as f64 * 1e9 / outcome.wall_ns.max(1) as f64);
                let (accesses, wall) = (quantity(outcome.accesses as f64), duration(outcome.wall_ns));
                let (huge, resident) = (known(outcome.huge_bytes, bytes), known(outcome.resident_bytes, bytes));
                let last = if outcome.partial { "PARTIAL".to_owned() } else { format!("{huge} of {resident} huge") };
                format!("  {accesses} accesses  {wall}  {rate}/s   {last}")
            }
            None => {
                let peak = self.evidence.program.and_then(|program| program.peak_resident_bytes);
                let huge = self.evidence.program.and_then(|program| program.huge_bytes).filter(|&huge| huge > 0);
                let peak = peak.map(|peak| format!("   peak {}", bytes(peak))).unwrap_or_default();
                let huge = huge.map(|huge| format!(", {} in huge pages", bytes(huge))).unwrap_or_default();
                format!("  {}{peak}{huge}", duration(self.evidence.measurement.span_ns))
            }
        };
        let mut subject = printable(&self.evidence.subject.join(" "));
        let room = self.width.saturating_sub(figures.chars().count()).max(SHORTEST_SUBJECT);
        if subject.chars().count() > room {
            subject = subject.chars().take(room - 1).chain(['…']).collect();
        }
        self.paint("1", subject) + &figures
    }

    pub(super) fn account_lines(&self, rows: &[RowView<'_>]) -> Vec<String> {
        let name_width = rows.iter().map(|view| printable(view.name).chars().count()).max().unwrap_or(0);
        let line = |view: &RowView<'_>| {
            let name = format!("  {:<name_width$} ", printable(view.name));
            let figures = self.row_figures(*view, self.width.saturating_sub(name.chars().count()));
            (name + &figures).trim_end().to_owned()
        };
        rows.iter().map(line).collect()
    }

    fn row_figures(&self, view: RowView<'_>, width: usize) -> String {
        let work = Work::of(self.evidence.measurement);
        let time = format!("{:>8}", known(view.ns, duration));
        let share = match view.share {
            _ if view.is_unmatched => return self.paint("2", "no rule matched"),
            Some(share) => share,
            None if work.includes(view.row) || view.ns.is_none() => return time,
            None => return format!("{time} {}", self.paint("2", "  not at work, so in no share")),
        };
        let accuracy = self.evidence.measurement.accuracy.get(view.row);
        let error = accuracy.map_or(0.0, |accuracy| 100.0 * accuracy.error_ns as f64 / work.total_ns() as f64);
        let error = if error < 0.05 { String::new() } else { format!("±{:.1}", error.min(99.9)) };
        let method = format!("{:<11}", known(accuracy, |known| known.method.to_string()));
        let figures =
            format!("{time} {:5.1}% {error:<5} {}", 100.0 * share, if self.is_verbose { &method } else { "" });
        let bar = self.paint(bar_colour(view.row.group()), format_args!("{:<BAR$}", bar(share, BAR)));
        let (detail, used) = (self.detail(view.row, work.is_program()), figures.chars().count() + BAR);
        match width.checked_sub(used) {
            Some(room) if room > detail.chars().count() => format!("{figures}{bar} {detail}"),
            Some(_) => figures + &bar,
            None => figures,
        }
    }

    /// What a row's time is made of.
    fn detail(&self, row: &Row, is_program: bool) -> String {
        let Measurement { faults: all, syscalls, lock_waits, lost_events, .. } = self.evidence.measurement;
        let faults = |number: Option<u64>| number.filter(|&number| number > 0).map(|number| counted(number, "fault"));
        let calls = |calls: Calls| {
            // A program's calls have a table.
            let number = calls.count.filter(|&number| number > 0 && !is_program)?;
            Some(format!("{}, {}", counted(number, "call"), known(calls.bytes, bytes)))
        };
        let detail = match row {
            Row::FaultTrace => faults(all.trace),
            Row::FaultGuest => faults(all.guest),
            Row::FaultOther => faults(all.other),
            Row::Mmap => calls(syscalls.mmap),
            Row::Munmap => calls(syscalls.munmap),
            Row::Madvise => calls(syscalls.madvise),
            Row::KernelOther => calls(syscalls.read).map(|reads| format!("read: {reads}")),
            Row::LockWait => lock_waits.map(|waits| counted(waits.count, "wait")),
            Row::Probe => (*lost_events > 0).then(|| format!("{} lost", counted(*lost_events, "event"))),
            _ => None,
        };
        detail.unwrap_or_default()
    }

    fn write_figures(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Measurement { faults, stalls, counters, syscalls, .. } = self.evidence.measurement;
        let work = Work::of(self.evidence.measurement);
        if work.is_program() {
            let (time, threads) = (duration(work.total_ns()), work.mean_threads());
            line(out, "at work", format_args!("{time}, or {threads:.2} threads on average; the shares are of this"))?;
        }
        line(out, "virtual time", self.virtual_time())?;
        let (rusage, major) = (known(faults.rusage_count, count), known(faults.major, count));
        if self.evidence.measurement.probes == Probes::Ebpf {
            let (seen, populated) = (known(faults.count, count), known(faults.populated, count));
            line(
                out,
                "faults",
                format_args!("{seen} seen + {populated} populated; rusage counts {rusage}, {major} major"),
            )?;
        } else {
            let populated = known(faults.populated, count);
            line(out, "faults", format_args!("{rusage} by rusage, {populated} of them populated and {major} major"))?;
            let [mmap, munmap, madvise] =
                [syscalls.mmap, syscalls.munmap, syscalls.madvise].map(|calls| known(calls.count, count));
            line(out, "mapping calls", format_args!("{mmap} mmap  {munmap} munmap  {madvise} madvise"))?;
        }
        let [p50, p99, max] = [faults.p50_ns, faults.p99_ns, faults.max_ns].map(|ns| known(ns, duration));
        line(out, "fault latency", format_args!("p50 {p50}  p99 {p99}  max {max}"))?;
        if let Some(signals) = self.evidence.measurement.signals.count.filter(|&signals| signals > 0) {
            let Signals { from_faults, ns, .. } = self.evidence.measurement.signals;
            let (all, from_faults, time) = (count(signals), known(from_faults, count), known(ns, duration));
            line(
                out,
                "signals",
                format_args!("{all} handled, {from_faults} of them from faults; {time} in the kernel"),
            )?;
        }
        if let Some(shootdowns) = self.evidence.measurement.shootdowns.filter(|shootdowns| shootdowns.received > 0) {
            let each = shootdowns.receiver_ns.map(|ns| format!(", at about {} each", duration(ns))).unwrap_or_default();
            let (sent, received) = (count(shootdowns.sent), count(shootdowns.received));
            line(out, "TLB shootdowns", format_args!("{sent} sent, {received} received{each}"))?;
        }
        if let Some(share) = self.evidence.outcome.and_then(|outcome| outcome.trace_cached_share) {
            line(out, "trace", format_args!("{:.0}% cached", (share * 100.0).floor()))?;
        }
        let stall = |stall: Stall| match stall.count {
            0 => "none".to_owned(),
            number => format!("{} in {}", duration(stall.ns), counted(number, "stall")),
        };
        let (compaction, reclaim) = (known(stalls.compaction, stall), known(stalls.reclaim, stall));
        line(out, "stalls", format_args!("compaction {compaction}  reclaim {reclaim}"))?;
        let large = |number: Option<u64>| known(number, |number| quantity(number as f64));
        let (cycles, instructions) = (large(counters.cycles), large(counters.instructions));
        let misses = large(counters.dtlb_misses);
        line(out, "counters", format_args!("cycles {cycles}  instructions {instructions}  dTLB misses {misses}"))?;
        self.witnesses().map_or(Ok(()), |witnesses| line(out, "witnesses", witnesses))
    }

    fn virtual_time(&self) -> String {
        let Some(virtual_ns) = self.evidence.measurement.virtual_ns else { return UNKNOWN.to_owned() };
        match self.evidence.measurement.virtual_clock {
            VirtualClock::VirtualTsc => {
                let error = known(self.evidence.measurement.virtual_error_ns, duration);
                format!("{} ±{error} on the virtual TSC", duration(virtual_ns))
            }
            VirtualClock::ThreadCpu => {
                format!("{} on the thread's CPU clock, kernel time included", duration(virtual_ns))
            }
        }
    }

    /// The account beside the second opinions. The fallback's account is made of those, so it has no witness.
    fn witnesses(&self) -> Option<String> {
        let Measurement { account, witness, probes: Probes::Ebpf, .. } = self.evidence.measurement else { return None };
        let spinning_ns = self.evidence.measurement.lock_waits.map_or(0, |waits| waits.spinning_ns);
        let cpu_ns = (on_cpu_ns(account) + spinning_ns).saturating_sub(account.get(&Row::Unexplained).unwrap_or(0));
        let mut text = format!("on the CPU {} (CPU clock: {})", duration(cpu_ns), known(witness.cpu_ns, duration));
        let samples = witness.user_samples.saturating_add(witness.kernel_samples.unwrap_or(0));
        if let Some(kernel) = witness.kernel_samples.filter(|_| samples > 0) {
            let timed = 100.0 * account.group_ns(Group::Kernel) as f64 / cpu_ns.max(1) as f64;
            let sampled = 100.0 * kernel as f64 / samples as f64;
            text += &format!(", {timed:.0}% in the kernel ({sampled:.0}% of {})", counted(samples, "sample"));
        }
        Some(text)
    }
}

fn bar_colour(group: Group) -> &'static str {
    match group {
        Group::User => "32",
        Group::Tier => "36",
        Group::Kernel => "31",
        Group::Waiting => "34",
        Group::Measuring => "33",
    }
}

/// A bar that fills `share` of `cells`, to an eighth of a cell.
pub fn bar(share: f64, cells: usize) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * (cells * 8) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

#[cfg(test)]
mod tests;
