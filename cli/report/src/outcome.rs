//! An outcome for a terminal.

use std::fmt::{self, Display, Formatter};

use faultline_account::outcome::Outcome;
use faultline_account::text::{bytes, count, duration, known, printable, quantity};

use crate::document::{Table, line};

/// What `replay` prints.
pub(crate) struct OutcomeText<'a>(pub(crate) &'a Outcome);

impl OutcomeText<'_> {
    /// The lines that a report with its own heading should add: results, virtual CPUs, tiers and the snapshot.
    pub(crate) fn details(&self) -> impl Display + '_ {
        fmt::from_fn(|out| {
            line(out, "load checksum", self.0.load_checksum)?;
            self.0.memory_digest.map_or(Ok(()), |digest| line(out, "memory digest", digest))?;
            self.write_tiers(out)?;
            self.0.saved_pages.map_or(Ok(()), |pages| line(out, "saved", format_args!("{} pages", count(pages))))?;
            self.write_cpus(out)
        })
    }

    fn write_cpus(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(drift_ns) = self.0.largest_drift_ns else { return Ok(()) };
        line(out, "largest drift", duration(drift_ns))?;
        let header = ["cpu", "accesses", "virtual", "checksum", "digest", "trace"];
        let rows = self.0.cpus.iter().enumerate().map(|(index, cpu)| {
            let (accesses, time) = (quantity(cpu.accesses as f64), known(cpu.virtual_ns, duration));
            let digest = known(cpu.memory_digest, |digest| digest.to_string());
            vec![index.to_string(), accesses, time, cpu.load_checksum.to_string(), digest, cpu.trace.clone()]
        });
        write!(out, "\n{}", Table::new(&header, 1, 1, rows))
    }

    fn write_tiers(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let tiers = &self.0.tiers;
        line(out, "touched", bytes(tiers.touched_bytes))?;
        if tiers.touched_bytes == tiers.resident.bytes {
            return Ok(());
        }
        for (name, tier) in tiers.named().into_iter().filter(|(_, tier)| tier.pages > 0) {
            line(out, &format!("  {name}"), format_args!("{} pages in {}", count(tier.pages), bytes(tier.bytes)))?;
        }
        if tiers.evictions > 0 {
            line(out, "tier moves", format_args!("{} out, {} back", count(tiers.evictions), count(tiers.returns)))?;
        }
        let doubt =
            if self.0.values_made_up { ", which says nothing about the program: its values were made up" } else { "" };
        tiers.compression_ratio.map_or(Ok(()), |ratio| line(out, "compression", format_args!("{ratio:.1}x{doubt}")))
    }
}

impl Display for OutcomeText<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let name = match &self.0.cpus[..] {
            [cpu] => printable(&cpu.trace),
            cpus => format!("{} traces", cpus.len()),
        };
        let rate = quantity(self.0.accesses as f64 * 1e9 / self.0.wall_ns.max(1) as f64);
        let (accesses, wall) = (quantity(self.0.accesses as f64), duration(self.0.wall_ns));
        let partial = if self.0.partial { "  PARTIAL: stopped before the end" } else { "" };
        writeln!(out, "{name}  {accesses} accesses  {wall}  {rate}/s{partial}\n")?;
        line(out, "loads", count(self.0.loads))?;
        line(out, "stores", count(self.0.stores))?;
        line(out, "cpu time", duration(self.0.cpu_ns))?;
        let (huge, resident) = (known(self.0.huge_bytes, bytes), known(self.0.resident_bytes, bytes));
        line(out, "huge pages", format_args!("{huge} of {resident}"))?;
        if let [first, .., _] = self.0.repeat_wall_ns[..] {
            let jobs = self.0.repeat_wall_ns.len();
            line(out, "repeated", format_args!("this is the last of {jobs} jobs; the first took {}", duration(first)))?;
        }
        self.details().fmt(out)
    }
}
