//! `faultline inspect`: says which code and data of a trace miss the caches and the TLB.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use faultline_account::text::count;
use faultline_locality::{CacheShape, Caches, GuestElf, Options, PAGE};
use faultline_report::inspection::{Export, InspectionView};
use faultline_trace::ReadOptions;

use super::Opened;
use crate::progress::Meter;
use crate::{interrupt, output, values};

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline inspect db.flt                                 which code and data miss, in a capture
  faultline inspect guest.flt --elf guest.elf              the same for an emulator's guest
  faultline inspect guest.flt --page-size 1K,4K,64K --segment 1M
  faultline inspect db.flt --export callgrind -o db.out    for KCachegrind
  faultline inspect --cache 64x8x64 --json gzip.log        a 32 KiB cache, by the cache lab's rule";

const SHAPE: &str = "SETSxWAYSxBYTES";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace of any format, a DynamoRIO folder, or - for standard input
    trace: PathBuf,

    /// The traced program, for the names of its code and data; a capture needs none
    #[arg(long, value_name = "FILE")]
    elf: Vec<PathBuf>,

    /// What was added to that file's addresses when it was loaded
    #[arg(long, value_name = "ADDRESS", requires = "elf", value_parser = values::address)]
    elf_base: Option<u64>,

    /// Each of the first-level caches, one for code and one for data
    #[arg(long, value_name = SHAPE, default_value_t = Caches::default().l1, value_parser = CacheShape::of_processor)]
    l1: CacheShape,

    /// The last-level cache
    #[arg(long, value_name = SHAPE, default_value_t = Caches::default().last_level, value_parser = CacheShape::of_processor)]
    ll: CacheShape,

    /// Also simulate a cache by the cache lab's rule: the first byte of each data record
    #[arg(long, value_name = SHAPE)]
    cache: Option<CacheShape>,

    /// Count pages, waste and a software TLB's misses for each of these sizes, as in 1K,4K,64K
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = page_size)]
    page_size: Vec<u64>,

    /// Count the pages read and dirtied in each segment of N accesses
    #[arg(long, value_name = "N", value_parser = segment)]
    segment: Option<NonZeroU64>,

    /// Leave out the first N accesses; the caches start empty after them
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = values::count)]
    skip: u64,

    /// Look at N accesses at most
    #[arg(long, value_name = "N", value_parser = values::count)]
    take: Option<u64>,

    /// Show every table
    #[arg(short, long)]
    verbose: bool,

    /// Print one JSON object
    #[arg(long, conflicts_with = "export")]
    json: bool,

    /// Write a self-contained page, with the misses and the footprint over the run
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Convert the counts for another viewer: pprof, or callgrind for KCachegrind
    #[arg(long, value_name = "FORMAT")]
    export: Option<Export>,

    /// Where the export goes [default: standard output]
    #[arg(short, long, value_name = "FILE", requires = "export")]
    output: Option<PathBuf>,

    #[command(flatten)]
    reading: ReadOptions,
}

fn page_size(text: &str) -> Result<u64, String> {
    let fits = |bytes: &u64| bytes.is_power_of_two() && (8..=1 << 30).contains(bytes);
    Some(values::size(text)?).filter(fits).ok_or_else(|| "a page's size is a power of two from 8 bytes to 1 GiB".into())
}

fn segment(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(values::count(text)?).ok_or_else(|| "a segment has at least one access".into())
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let exported = self.output.clone().unwrap_or_else(|| "-".into());
        if self.export == Some(Export::Pprof) {
            super::refuse_terminal(&exported)?;
        }
        let options = self.options()?;
        // A file that cannot be written is refused before the pass.
        let page = self.html.as_deref().map(output::Draft::create).transpose()?;
        let export =
            self.export.map(|format| output::Draft::create(&exported).map(|draft| (format, draft))).transpose()?;
        interrupt::install()?;
        let mut trace = Opened::new(&self.trace, &self.reading, interrupt::flag())?;
        let mut meter = Meter::new("inspecting");
        let found = faultline_locality::inspect(&mut trace.reader, &options, &mut move |reader| {
            meter.show(reader.progress());
        });
        let found = found.map_err(|error| super::failure(&trace.name, &error))?;
        trace.print_remarks();
        found.remarks.iter().for_each(output::remark);
        if !found.partial && self.take.map_or(self.skip > 0 && found.accesses == 0, |take| found.accesses < take) {
            output::remark(format_args!("{} has only {} accesses in that range", trace.name, count(found.accesses)));
        }

        let view = |is_verbose| InspectionView { name: &trace.name, found: &found, is_verbose };
        if let Some(page) = page {
            page.write(|out| Ok(out.write_all(view(true).html().as_bytes())?))?;
        }
        if let Some((format, draft)) = export {
            draft.write(|out| Ok(view(true).export(format, out)?))?;
        } else if self.json {
            output::print_json(&found)?;
        } else if self.html.as_ref().is_none_or(|path| path.as_os_str() != "-") {
            output::print(view(self.verbose).text(output::colour(), output::width()))?;
        }
        Ok(if found.partial { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn options(&self) -> Result<Options> {
        let open =
            |path: &PathBuf| GuestElf::open(path, self.elf_base).map_err(|why| anyhow!("{}: {why}", path.display()));
        Ok(Options {
            caches: Caches { l1: self.l1, last_level: self.ll },
            lab_cache: self.cache,
            page_sizes: if self.page_size.is_empty() && self.segment.is_some() {
                vec![PAGE]
            } else {
                self.page_size.clone()
            },
            segment: self.segment,
            with_sequence: self.verbose || self.json || self.html.is_some(),
            elves: self.elf.iter().map(open).collect::<Result<_>>()?,
            skip: self.skip,
            take: self.take,
            is_alone: self.reading.threads == Some(1),
            ..Options::default()
        })
    }
}
