//! What `stat` prints: a heading, the account, the figures behind it, what deserves doubt, and one line of advice.

use std::fmt::{self, Display, Formatter};

use crate::document::{self, Block};
use crate::outcome::OutcomeText;
use faultline_account::text::{UNKNOWN, bytes, count, duration, known, printable, quantity};
use faultline_account::{Account, Calls, Group, Measurement, Probes, Row, Stall, Thread, ThreadRole, VirtualClock};
use faultline_job::outcome::Outcome;

/// The cells of a full bar.
const BAR: usize = 16;
/// The threads that get a line. `--json` has them all.
const MOST_THREADS: usize = 8;
/// Where a long command line is cut in the heading.
const LONGEST_SUBJECT: usize = 60;

/// A measurement for a terminal.
#[derive(Clone, Copy, Debug)]
pub struct StatText<'a> {
    /// What was measured.
    pub measurement: &'a Measurement,
    /// The replay's result, if it was a replay and there is one yet.
    pub outcome: Option<&'a Outcome>,
    /// The names of the traces, or the words of the command.
    pub subject: &'a [String],
    /// Whether to use a terminal's colours.
    pub colour: bool,
}

impl Display for StatText<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n", self.heading())?;
        self.write_account(out)?;
        writeln!(out)?;
        self.write_figures(out)?;
        self.outcome.map_or(Ok(()), |outcome| OutcomeText(outcome).details().fmt(out))?;
        self.write_threads(out)?;
        if !self.measurement.caveats.is_empty() {
            write!(out, "\n{}", document::text(&[Block::Notes(self.measurement.caveats.clone())], self.colour))?;
        }
        self.advice().map_or(Ok(()), |advice| writeln!(out, "\n  {}", self.paint("1", advice)))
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
        let Some(outcome) = self.outcome else { return format!("{subject}  {}", duration(self.measurement.span_ns)) };
        let rate = quantity(outcome.accesses as f64 * 1e9 / outcome.wall_ns.max(1) as f64);
        let (accesses, wall) = (quantity(outcome.accesses as f64), duration(outcome.wall_ns));
        let cached = outcome.trace_cached_share.map(|share| format!("   trace {:.0}% cached", (share * 100.0).floor()));
        let (huge, resident) = (known(outcome.huge_bytes, bytes), known(outcome.resident_bytes, bytes));
        let partial = if outcome.partial { "   PARTIAL: stopped before the end" } else { "" };
        let cached = cached.unwrap_or_default();
        format!("{subject}  {accesses} accesses  {wall}  {rate}/s{cached}   huge pages {huge} of {resident}{partial}")
    }

    fn write_account(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let measurement = self.measurement;
        // Most runs have no tiers.
        let shown = || measurement.account.rows().filter(|(row, ns)| **row != Row::Tier || ns.is_some_and(|ns| ns > 0));
        let width = shown().map(|(row, _)| row.to_string().chars().count()).max().unwrap_or(0);
        let total_ns = measurement.account.total_ns().max(1) as f64;
        let mut previous = None;
        for (row, ns) in shown() {
            let (group, style) = appearance(row.group());
            let group = if previous.replace(group) == Some(group) { "" } else { group };
            let mut text = format!("  {group:<10}{row:<width$} {:>8}", known(ns, duration));
            if let Some(ns) = ns {
                let accuracy = measurement.accuracy.get(row);
                let error = accuracy.map_or(0.0, |accuracy| 100.0 * accuracy.error_ns as f64 / total_ns);
                let error = if error < 0.05 { String::new() } else { format!("±{:.1}", error.min(99.9)) };
                let method = self.paint("2", format_args!("{:<10}", known(accuracy, |known| known.method.to_string())));
                let share = ns as f64 / total_ns;
                text += &format!(" {:5.1}% {error:<5} {method}", 100.0 * share);
                let (bar, detail) = (bar(share), self.detail(row));
                let padding = " ".repeat(BAR - bar.chars().count());
                text += &format!(" {}{padding} {detail}", self.paint(style, bar));
            }
            writeln!(out, "{}", text.trim_end())?;
        }
        Ok(())
    }

    /// What a row's time is made of.
    fn detail(&self, row: &Row) -> String {
        let Measurement { faults: all, syscalls, .. } = self.measurement;
        let faults = |number: Option<u64>| number.filter(|&number| number > 0).map(|number| counted(number, "fault"));
        let calls = |calls: Calls| {
            let number = calls.count.filter(|&number| number > 0)?;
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
        let cpu_ns = busy_ns(account).saturating_sub(account.get(&Row::Unexplained).unwrap_or(0));
        let mut text = format!("on the CPU {} (CPU clock: {})", duration(cpu_ns), known(witness.cpu_ns, duration));
        let samples = witness.user_samples.saturating_add(witness.kernel_samples.unwrap_or(0));
        if let Some(kernel) = witness.kernel_samples.filter(|_| samples > 0) {
            let timed = 100.0 * account.group_ns(Group::Kernel) as f64 / cpu_ns.max(1) as f64;
            let sampled = 100.0 * kernel as f64 / samples as f64;
            text += &format!(", {timed:.0}% in the kernel ({sampled:.0}% of {})", counted(samples, "sample"));
        }
        Some(text)
    }

    fn write_threads(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut threads: Vec<&Thread> = self.measurement.threads.iter().collect();
        if threads.len() < 2 {
            return Ok(());
        }
        threads.sort_by_key(|thread| (thread.role == ThreadRole::Helper, std::cmp::Reverse(busy_ns(&thread.account))));
        let header = ["thread", "id", "user", "kernel", "waiting", "idle", "faults"].map(str::to_owned).to_vec();
        let rows = threads.iter().take(MOST_THREADS).map(|thread| {
            let [user, kernel, waiting] =
                [Group::User, Group::Kernel, Group::Waiting].map(|group| duration(thread.account.group_ns(group)));
            let id = if thread.tid == 0 { String::new() } else { thread.tid.to_string() };
            let idle = if thread.role == ThreadRole::Helper { duration(thread.idle_ns) } else { String::new() };
            vec![thread.name.clone(), id, user, kernel, waiting, idle, known(thread.faults, count)]
        });
        let mut rows: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
        if threads.iter().all(|thread| thread.role != ThreadRole::Helper) {
            rows.iter_mut().for_each(|row| _ = row.remove(5));
        }
        let table = Block::Table(document::Table { word_columns: 1, last_word_columns: 0, rows });
        write!(out, "\n{}", document::text(&[table], self.colour))?;
        let more = threads.len().saturating_sub(MOST_THREADS);
        let more = if more == 0 { String::new() } else { format!("And {} more. ", count(more as u64)) };
        writeln!(
            out,
            "  {more}The account adds the threads up: {} in all.",
            duration(self.measurement.account.total_ns())
        )
    }
}

/// A group's name, and the colour of its bars.
fn appearance(group: Group) -> (&'static str, &'static str) {
    match group {
        Group::User => ("user", "32"),
        Group::Tier => ("tiers", "36"),
        Group::Kernel => ("kernel", "31"),
        Group::Waiting => ("waiting", "34"),
        Group::Measuring => ("measuring", "33"),
    }
}

fn busy_ns(account: &Account) -> u64 {
    account.total_ns() - account.group_ns(Group::Waiting)
}

fn bar(share: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * (BAR * 8) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

fn line(out: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(out, "  {label:<15}{value}")
}

#[cfg(test)]
mod tests;
