//! `faultline inspect`: describes a trace without replaying it.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use faultline_account::text::{UNKNOWN, bytes, count, printable};
use faultline_locality::{Bucket, CacheShape, Inspection};
use faultline_mapping::Budget;

use super::Opened;
use crate::progress::Meter;
use crate::trace_options::TraceArgs;
use crate::{interrupt, output};

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline inspect gzip.log
  faultline inspect --cache 64x8x64 --json gzip.log      with a 32 KiB cache: 64 sets, 8 ways, 64-byte lines
  faultline inspect drmemtrace.app.1234.dir";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace of any format, a DynamoRIO folder, or - for standard input
    trace: PathBuf,

    /// Simulate an LRU cache on the first byte of each data record
    #[arg(long, value_name = "SETSxWAYSxBYTES")]
    cache: Option<CacheShape>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: TraceArgs,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        interrupt::install()?;
        let mut trace = Opened::new(&self.trace, &self.reading, interrupt::flag())?;
        let mut meter = Meter::new("inspecting");
        let found = faultline_locality::inspect(&mut trace.reader, self.cache, &Budget::default(), move |reader| {
            meter.show(reader.progress());
        });
        let found = found.map_err(|error| super::failure(&trace.name, &error))?;
        trace.print_remarks();
        if self.json {
            output::print_json(&found)?;
        } else {
            output::print(Text { name: &trace.name, found: &found }.to_string())?;
        }
        Ok(if found.partial { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

struct Text<'a> {
    name: &'a str,
    found: &'a Inspection,
}

impl Display for Text<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, found } = *self;
        let (accesses, records) = (found.accesses, found.records);
        let partial = if found.partial { "  PARTIAL: stopped before the end" } else { "" };
        writeln!(out, "{}  {}  {} accesses{partial}\n", printable(name), found.format, count(accesses))?;
        let [fetches, loads, stores] = [records.fetches, records.loads, records.stores].map(count);
        writeln!(out, "records in the file   {fetches} fetches, {loads} loads, {stores} stores")?;
        if accesses > 0 {
            self.pages(out)?;
            self.locality(out)?;
        }
        let Some(cache) = found.cache else { return Ok(()) };
        let lookups = cache.hits + cache.misses;
        writeln!(out, "\ncache {}, simulated on data records", cache.shape)?;
        [("hits", cache.hits), ("misses", cache.misses), ("evictions", cache.evictions)]
            .into_iter()
            .try_for_each(|(label, value)| row(out, label, value, lookups))
    }
}

impl Text<'_> {
    fn pages(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (found, accesses) = (self.found, self.found.accesses);
        let size = bytes(found.pages * 4096);
        writeln!(out, "pages                 {} ({size}), {} written", count(found.pages), count(found.pages_written))?;
        for (label, value, whole, of) in [
            ("page transitions", found.page_transitions, accesses, "accesses"),
            ("page straddles", found.straddles, accesses, "accesses"),
            ("unwritten-page loads", found.unwritten_loads, found.loads, "loads"),
        ] {
            writeln!(out, "{label:<22}{} ({} of {of})", count(value), percent(value, whole))?;
        }

        writeln!(out, "\naccesses by width")?;
        for width in &found.widths {
            for (kind, value) in [("loads", width.loads), ("stores", width.stores)] {
                if value > 0 {
                    row(out, &format!("{}-byte {kind}", width.bytes), value, accesses)?;
                }
            }
        }
        writeln!(out, "\nhottest pages")?;
        found
            .hottest_pages
            .iter()
            .try_for_each(|page| row(out, &format!("{:#x}", page.address), page.loads + page.stores, accesses))
    }

    fn locality(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let found = self.found;
        histogram(out, "runs on one page, by their length in accesses", &found.run_lengths)?;
        histogram(out, "reuses of a page, by the other pages used in between", &found.reuse_distances)?;
        writeln!(out, "\nhits of a direct-mapped page cache, simulated")?;
        for cache in &found.page_caches {
            let label = format!("{} {}", count(cache.entries), if cache.entries == 1 { "entry" } else { "entries" });
            row(out, &label, cache.hits, found.accesses)?;
        }
        let tlb = found.tlb;
        writeln!(out, "\nmisses of a TLB of {} entries and {} ways, simulated", count(tlb.entries), tlb.ways)?;
        row(out, "4 KiB pages", tlb.misses_4k, tlb.lookups)?;
        row(out, "2 MiB pages", tlb.misses_2m, tlb.lookups)
    }
}

fn histogram(out: &mut Formatter<'_>, title: &str, buckets: &[Bucket]) -> fmt::Result {
    if !buckets.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    let total = buckets.iter().map(|bucket| bucket.count).sum();
    buckets.iter().try_for_each(|bucket| {
        let label = if bucket.min == bucket.max {
            count(bucket.min)
        } else {
            format!("{}–{}", count(bucket.min), count(bucket.max))
        };
        row(out, &label, bucket.count, total)
    })
}

fn row(out: &mut Formatter<'_>, label: &str, value: u64, whole: u64) -> fmt::Result {
    const BAR_WIDTH: f64 = 24.0;
    let bar = "█".repeat((BAR_WIDTH * value as f64 / whole.max(1) as f64).round() as usize);
    let line = format!("  {label:<22}{:>15} {:>7}  {bar}", count(value), percent(value, whole));
    writeln!(out, "{}", line.trim_end())
}

/// Rounding never makes some look like none, or most like all.
fn percent(value: u64, whole: u64) -> String {
    match 100.0 * value as f64 / whole as f64 {
        _ if whole == 0 => UNKNOWN.to_owned(),
        ..0.05 if value > 0 => "<0.1%".to_owned(),
        99.95.. if value < whole => ">99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}
