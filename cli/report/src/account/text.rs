//! What `stat` prints: a heading, the account, the figures and tables behind it, what deserves doubt, and advice.

use std::fmt::{self, Display, Formatter};

use super::rows::{RowView, Work, on_cpu_ns};
use crate::document::{self, Block};
use crate::live::Program;
use crate::outcome::OutcomeText;
use faultline_account::outcome::Outcome;
use faultline_account::text::{UNKNOWN, bytes, count, counted, duration, known, printable, quantity};
use faultline_account::{Calls, Group, Measurement, Probes, Row, Signals, Stall, VirtualClock};

/// The cells of a full bar, for a replay and for a program, whose rows have words beside them.
const BAR: usize = 16;
const PROGRAM_BAR: usize = 10;
/// Where a long command line is cut in the heading.
const LONGEST_SUBJECT: usize = 60;

/// A measurement for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct StatText<'a> {
    /// What was measured.
    pub measurement: &'a Measurement,
    /// The replay's result, if it was a replay and there is one yet.
    pub outcome: Option<&'a Outcome>,
    /// The program's result, if it was a program and there is one yet.
    pub program: Option<&'a Program>,
    /// The names of the traces, or the words of the command.
    pub subject: &'a [String],
    /// Whether to use a terminal's colours.
    pub colour: bool,
    /// Whether this is part of a recording's report, which has the functions and sites too.
    pub is_recorded: bool,
    /// Whether the host that ran it has transparent huge pages on, so that trying them can lead somewhere.
    pub offers_huge_pages: bool,
}

impl Display for StatText<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n", self.heading())?;
        self.write_account(out)?;
        writeln!(out)?;
        self.write_figures(out)?;
        self.outcome.map_or(Ok(()), |outcome| OutcomeText(outcome).details().fmt(out))?;
        self.tables().try_for_each(|(_, blocks)| write!(out, "\n{}", document::text(&blocks, self.colour)))?;
        if !self.measurement.caveats.is_empty() {
            write!(out, "\n{}", document::text(&[Block::Notes(self.measurement.caveats.clone())], self.colour))?;
        }
        let findings = self.findings();
        if !findings.is_empty() {
            writeln!(out)?;
        }
        // Never wrapped, so that a command can be copied.
        findings.iter().try_for_each(|finding| writeln!(out, "  {}", self.paint("1", printable(finding))))
    }
}

impl StatText<'_> {
    fn paint(&self, style: &str, text: impl Display) -> String {
        if self.colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_string() }
    }

    fn heading(&self) -> String {
        let mut subject = printable(&self.subject.join(" "));
        if let Some((cut, _)) = subject.char_indices().nth(LONGEST_SUBJECT) {
            subject.replace_range(cut.., "…");
        }
        let subject = self.paint("1", subject);
        let Some(outcome) = self.outcome else {
            let memory = self.program.map(|program| {
                let [peak, huge] = [program.peak_resident_bytes, program.huge_bytes].map(|size| known(size, bytes));
                format!("   peak resident {peak}   in huge pages {huge}")
            });
            return format!("{subject}  {}{}", duration(self.measurement.span_ns), memory.unwrap_or_default());
        };
        let rate = quantity(outcome.accesses as f64 * 1e9 / outcome.wall_ns.max(1) as f64);
        let (accesses, wall) = (quantity(outcome.accesses as f64), duration(outcome.wall_ns));
        let cached = outcome.trace_cached_share.map(|share| format!("   trace {:.0}% cached", (share * 100.0).floor()));
        let (huge, resident) = (known(outcome.huge_bytes, bytes), known(outcome.resident_bytes, bytes));
        let partial = if outcome.partial { "   PARTIAL: stopped before the end" } else { "" };
        let cached = cached.unwrap_or_default();
        format!("{subject}  {accesses} accesses  {wall}  {rate}/s{cached}   huge pages {huge} of {resident}{partial}")
    }

    fn write_account(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let work = Work::of(self.measurement);
        let widest = |width: fn(RowView<'_>) -> usize| work.rows().map(width).max().unwrap_or(0);
        let name_width = widest(|view| view.row.to_string().chars().count());
        let meaning_width = widest(|view| view.meaning.len() + usize::from(!view.meaning.is_empty()));
        let mut previous = None;
        for view in work.rows() {
            let group =
                if previous.replace(view.row.group()) == Some(view.row.group()) { "" } else { view.group_name() };
            let meaning =
                self.paint("2", format_args!("{:<meaning_width$.meaning_width$}", format!(" {}", view.meaning)));
            let text = format!("  {group:<10}{:<name_width$}{meaning} {}", view.row, self.row_figures(work, view));
            writeln!(out, "{}", text.trim_end())?;
        }
        Ok(())
    }

    fn row_figures(&self, work: Work<'_>, view: RowView<'_>) -> String {
        let time = format!("{:>8}", known(view.ns, duration));
        let share = match view.share {
            _ if view.is_unmatched => return self.paint("2", "no rule matched"),
            Some(share) => share,
            None if work.includes(view.row) || view.ns.is_none() => return time,
            None => return format!("{time} {}", self.paint("2", "  not at work, so in no share")),
        };
        let accuracy = self.measurement.accuracy.get(view.row);
        let error = accuracy.map_or(0.0, |accuracy| 100.0 * accuracy.error_ns as f64 / work.total_ns() as f64);
        let error = if error < 0.05 { String::new() } else { format!("±{:.1}", error.min(99.9)) };
        let method = self.paint("2", format_args!("{:<10}", known(accuracy, |known| known.method.to_string())));
        let cells = if work.is_program() { PROGRAM_BAR } else { BAR };
        let bar = self.paint(bar_colour(view.row.group()), format_args!("{:<cells$}", bar(share, cells)));
        let detail = self.detail(view.row, work.is_program());
        format!("{time} {:5.1}% {error:<5} {method} {bar} {detail}", 100.0 * share)
    }

    /// What a row's time is made of.
    fn detail(&self, row: &Row, is_program: bool) -> String {
        let Measurement { faults: all, syscalls, .. } = self.measurement;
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
            Row::Probe => Some(format!("{} lost", counted(self.measurement.lost_events, "event"))),
            _ => None,
        };
        detail.unwrap_or_default()
    }

    fn write_figures(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Measurement { faults, stalls, counters, syscalls, .. } = self.measurement;
        let work = Work::of(self.measurement);
        if work.is_program() {
            let (time, threads) = (duration(work.total_ns()), work.mean_threads());
            line(out, "at work", format_args!("{time}, or {threads:.2} threads on average; the shares are of this"))?;
        }
        line(out, "virtual time", self.virtual_time())?;
        let (rusage, major) = (known(faults.rusage_count, count), known(faults.major, count));
        if self.measurement.probes == Probes::Ebpf {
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
        if let Some(signals) = self.measurement.signals.count.filter(|&signals| signals > 0) {
            let Signals { from_faults, ns, .. } = self.measurement.signals;
            let (all, from_faults, time) = (count(signals), known(from_faults, count), known(ns, duration));
            line(
                out,
                "signals",
                format_args!("{all} handled, {from_faults} of them from faults; {time} in the kernel"),
            )?;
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
        let Some(virtual_ns) = self.measurement.virtual_ns else { return UNKNOWN.to_owned() };
        match self.measurement.virtual_clock {
            VirtualClock::VirtualTsc => {
                let error = known(self.measurement.virtual_error_ns, duration);
                format!("{} ±{error} on the virtual TSC", duration(virtual_ns))
            }
            VirtualClock::ThreadCpu => {
                format!("{} on the thread's CPU clock, kernel time included", duration(virtual_ns))
            }
        }
    }

    /// The account beside the second opinions. The fallback's account is made of those, so it has no witness.
    fn witnesses(&self) -> Option<String> {
        let Measurement { account, witness, probes: Probes::Ebpf, .. } = self.measurement else { return None };
        let cpu_ns = on_cpu_ns(account).saturating_sub(account.get(&Row::Unexplained).unwrap_or(0));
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

fn line(out: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(out, "  {label:<15}{value}")
}

#[cfg(test)]
pub(super) mod tests;
