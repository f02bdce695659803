//! Advice for a command or a process.
//!
//! The cost of memory is reported whenever it is worth a cure, also where the program's own code takes longer.

use faultline_account::text::{bytes, count, duration, quantity, shell_line};
use faultline_account::{FaultKind, Group, Probes, Row, SmallPageCause};

use super::{KERNEL_UNSEEN, about_measuring, has_lost_bytes, leads};
use crate::account::rows::on_cpu_ns;
use crate::account::{StatText, Work};

/// The share of the time on a CPU from which a cost is worth a cure.
const WORTH_A_CURE: f64 = 0.08;
/// The share of the time at work from which waiting for a CPU is named.
const CROWDED: f64 = 0.25;
/// With fewer threads than this at work on average, the program mostly sleeps.
const SLEEPY: f64 = 0.5;
/// Without the probes, this many faults in a second of CPU time are taken as the cause of the kernel's share.
const DENSE_FAULTS: f64 = 20_000.0;
/// Far more than a TLB covers in small pages.
const BEYOND_THE_TLB: u64 = 64 << 20;
/// A run with less CPU time is mostly its start-up, and no cure could be told from noise.
const SHORTEST_NS: u64 = 20_000_000;
/// A longer command line is not repeated in advice.
const LONGEST_TARGET: usize = 60;

impl StatText<'_> {
    pub(super) fn program_advice(&self, work: Work<'_>) -> Vec<String> {
        let mut lines = Vec::new();
        if work.mean_threads() < SLEEPY {
            let percent = (100.0 * (1.0 - work.mean_threads())).floor();
            lines.push(format!(
                "No thread had work for at least {percent}% of the run: it waits for input, disk or timers."
            ));
        }
        if let Some(share) = work.share(&Row::Runqueue).filter(|&share| share >= CROWDED) {
            lines.push(format!(
                "Waiting for a CPU is {:.0}% of the time at work. Try a quieter machine, more cores or fewer threads.",
                100.0 * share
            ));
        }
        let cpu_ns = on_cpu_ns(&self.measurement.account);
        if cpu_ns < SHORTEST_NS {
            lines.push(format!("It ran for only {} of CPU time. Measure it on a larger task.", duration(cpu_ns)));
            return lines;
        }
        let cause = self.signal_advice().or_else(|| self.memory_advice());
        lines.extend(cause.unwrap_or_else(|| self.largest_row_advice().into_iter().chain(self.tlb_advice()).collect()));
        lines
    }

    /// The share of the time on a CPU that is in `rows`.
    fn cpu_share(&self, rows: &[Row]) -> f64 {
        let account = &self.measurement.account;
        rows.iter().filter_map(|row| account.get(row)).map(|ns| ns as f64).sum::<f64>()
            / on_cpu_ns(account).max(1) as f64
    }

    fn signal_advice(&self) -> Option<Vec<String>> {
        let signals = &self.measurement.signals;
        let share = signals.ns? as f64 / on_cpu_ns(&self.measurement.account) as f64;
        if share < WORTH_A_CURE.max(self.cpu_share(&[Row::FaultGuest])) {
            return None;
        }
        let source =
            if signals.from_faults? > signals.count? / 2 { ", mostly for accesses to protected pages," } else { "" };
        let finding = format!(
            "Delivering {} signals{source} takes {:.0}% of the CPU time.",
            count(signals.count?),
            100.0 * share
        );
        Some(vec![self.look_inside(&finding, &self.target())])
    }

    fn memory_advice(&self) -> Option<Vec<String>> {
        let faults = &self.measurement.faults;
        let finding = if self.measurement.probes == Probes::Ebpf {
            let share = self.cpu_share(&[Row::FaultGuest, Row::Mmap, Row::Munmap, Row::Madvise]);
            if share < WORTH_A_CURE.max(self.cpu_share(&[Row::FaultTrace])) {
                return None;
            }
            format!("Getting and giving back memory takes {:.0}% of the CPU time", 100.0 * share)
        } else {
            let share = self.cpu_share(&[Row::KernelOther]);
            let rate = faults.count? as f64 * 1e9 / on_cpu_ns(&self.measurement.account) as f64;
            if share < WORTH_A_CURE || rate < DENSE_FAULTS {
                return None;
            }
            format!("The kernel takes {:.0}% of the CPU time, at {} faults a second", 100.0 * share, quantity(rate))
        };
        if faults.share_of(FaultKind::CopyOnWrite) > 0.5 && self.measurement.syscalls.fork.count > Some(0) {
            let cure = "Write less while a forked child lives, or start children with posix_spawn. Huge pages make copies larger.";
            return Some(vec![format!("{finding}, and most faults copy pages after a fork."), cure.to_owned()]);
        }
        let target = self.target();
        let cause = self.release_cause().filter(|_| self.repeats().is_some()).unwrap_or_default();
        let place = match (self.is_recorded, self.measurement.probes) {
            (_, Probes::Fallback) => None,
            (true, _) => Some("The sites below name the lines that ask for it.".to_owned()),
            (false, _) => Some(format!("To find the lines that ask for it: faultline record -o run.rec {target}")),
        };
        let cures = if self.offers_huge_pages { "allocators and huge pages" } else { "allocators and their settings" };
        Some([format!("{finding}{cause}.")].into_iter().chain(place).chain([self.tune(cures)]).collect())
    }

    /// The call that gave most memory back, and who makes such calls.
    fn release_cause(&self) -> Option<&'static str> {
        let calls = &self.measurement.syscalls;
        let causes = [
            (calls.brk.released_bytes, ". Most goes back by brk, as when glibc's malloc trims its heap"),
            (calls.munmap.bytes, ". Most goes back by munmap, as when malloc frees a large block"),
            // Advice that gives nothing back has bytes too, so it counts only if the others cannot explain the repeats.
            (
                self.measurement.faults.repeat_bytes.map(|again| again / 2).min(calls.madvise.bytes),
                ". Most goes back by madvise, as when an allocator purges",
            ),
        ];
        causes.into_iter().filter(|(size, _)| *size > Some(0)).max_by_key(|(size, _)| *size).map(|(_, cause)| cause)
    }

    fn largest_row_advice(&self) -> Option<String> {
        let on_cpu = self.measurement.account.measured().filter(|(row, _)| row.group() != Group::Waiting);
        let (row, _) = on_cpu.max_by_key(|&(_, ns)| ns)?;
        Some(match row {
            row if let Some(advice) = about_measuring(row) => advice.to_owned(),
            Row::KernelOther if self.measurement.probes == Probes::Fallback => KERNEL_UNSEEN.to_owned(),
            Row::KernelOther => self.look_inside("The kernel leads, in calls that map no memory.", &self.target()),
            Row::FaultTrace => "Faults on files lead. Try reading them into a buffer, or MAP_POPULATE.".to_owned(),
            Row::UserOther => self.look_inside("The program's own code leads.", &self.target()),
            row => self.look_inside(&leads(row), &self.target()),
        })
    }

    /// Misses of the TLB pass for the program's own time, so only a trial can tell.
    fn tlb_advice(&self) -> Option<String> {
        let mappings = self.program.filter(|_| self.offers_huge_pages)?.mappings.iter();
        let unadvised = mappings.filter(|mapping| mapping.why_small_pages == Some(SmallPageCause::NotAdvised));
        let size = unadvised.fold(0u64, |sum, mapping| sum.saturating_add(mapping.resident_bytes));
        (size >= BEYOND_THE_TLB)
            .then(|| format!("It holds {} in small pages. {}", bytes(size), self.tune("huge pages")))
    }

    fn tune(&self, cures: &str) -> String {
        match self.target() {
            target if target.starts_with("--") => format!("To try {cures}: faultline tune {target}"),
            _ => format!("To try {cures}, give it a task that ends: faultline tune -- COMMAND"),
        }
    }

    /// The words that name the same program to another command.
    fn target(&self) -> String {
        // Only a parent learns how a process ended, so one with no ending was attached to.
        if let Some(attached) = self.program.filter(|program| program.exit_status.or(program.signal).is_none()) {
            return format!("-p {}", attached.pid);
        }
        let target = format!("-- {}", shell_line(self.subject));
        let is_whole = !self.subject.is_empty() && !self.subject.iter().any(|word| has_lost_bytes(word));
        if is_whole && target.len() <= LONGEST_TARGET { target } else { "-- COMMAND".to_owned() }
    }
}
