//! `faultline convert`: writes the accesses of any trace as a raw or a packed one.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use faultline_account::text::count;
use faultline_trace::packed::Repacker;
use faultline_trace::{ReadOptions, Reader, TraceError};

use super::{Opened, failure};
use crate::progress::Meter;
use crate::{interrupt, output, values};

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline convert gzip.log -o gzip.flt
  faultline convert 600.perlbench.champsimtrace.xz --skip-fetches -o perlbench.bin.zst
  faultline convert gzip.flt --skip 10M --take 1M -o middle.bin";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace of any format, a DynamoRIO folder, or - for standard input
    #[arg(value_name = "IN")]
    trace: PathBuf,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Write a packed trace, which is far smaller than a raw one [default: if OUT ends in .flt]
    #[arg(long)]
    packed: bool,

    /// Compress with zstd [default: if OUT ends in .zst]
    #[arg(long)]
    zstd: bool,

    /// Leave out the first N accesses; a packed trace is not decoded up to there
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = values::count)]
    skip: u64,

    /// Write at most N accesses, and read no further
    #[arg(long, value_name = "N", value_parser = values::count)]
    take: Option<u64>,

    #[command(flatten)]
    reading: ReadOptions,
}

/// How far a conversion got.
struct Copied {
    accesses_read: u64,
    was_interrupted: bool,
    /// Whether the input is cut off before the end of the range.
    is_cut_off: bool,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        super::refuse_terminal(&self.output)?;
        if self.ends_in(&["gz", "xz", "zip", "bz2"]) {
            let advice = "end the name in .zst, or use -o - and pipe it into the compressor";
            return Err(output::Usage(format!("convert compresses with zstd only; {advice}")).into());
        }
        interrupt::install()?;
        let mut trace = Opened::new(&self.trace, &self.reading, interrupt::flag())?;
        let copied = output::write_file(&self.output, |out| {
            if !self.zstd && !self.ends_in(&["zst", "zstd"]) {
                return self.copy(&mut trace, out);
            }
            let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            let copied = self.copy(&mut trace, &mut encoder)?;
            encoder.finish()?;
            Ok(copied)
        })?;
        trace.print_remarks();
        let written = copied.accesses_read.saturating_sub(self.skip);
        if copied.was_interrupted {
            let (name, written) = (self.output.display(), count(written));
            output::remark(format_args!("interrupted; {name} keeps the {written} accesses that were converted"));
            return Ok(ExitCode::FAILURE);
        }
        if copied.is_cut_off {
            let (name, written) = (self.output.display(), count(written));
            output::remark(format_args!("{name} has {written} accesses, and is partial too"));
            return Ok(ExitCode::FAILURE);
        }
        if self.take.map_or(self.skip > 0 && written == 0, |take| written < take) {
            let (name, read, written) = (trace.name, count(copied.accesses_read), count(written));
            output::remark(format_args!("{name} has only {read} accesses, so {written} were written"));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn ends_in(&self, extensions: &[&str]) -> bool {
        self.output.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
    }

    /// Writes the range.
    fn copy(&self, trace: &mut Opened, out: &mut dyn Write) -> Result<Copied> {
        let is_packed = self.packed || self.ends_in(&["flt"]);
        let copied = if is_packed { self.copy_packed(trace, out) } else { self.copy_raw(trace, out) }?;
        if copied.was_interrupted && copied.accesses_read <= self.skip {
            bail!("interrupted before any access was converted, so {} was not written", self.output.display());
        }
        if copied.is_cut_off && !is_packed {
            bail!(
                "{} is cut off, and a raw trace cannot say that it is partial. Write a packed one, or ask for what is \
                 there with --take {}",
                trace.name,
                copied.accesses_read.saturating_sub(self.skip)
            );
        }
        Ok(copied)
    }

    fn copy_raw(&self, trace: &mut Opened, out: &mut dyn Write) -> Result<Copied> {
        let end = self.take.map_or(u64::MAX, |take| self.skip.saturating_add(take));
        let mut read = trace.reader.seek(self.skip).map_err(|error| failure(&trace.name, &error))?;
        let mut records = Vec::new();
        let was_interrupted = self.repeat(trace, |reader| {
            let more = read < end
                && reader.next_batch(|access| {
                    if read >= self.skip {
                        access.encode(&mut records);
                    }
                    read += 1;
                    if read < end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                })?;
            let written = out.write_all(&records);
            records.clear();
            Ok(written.map(|()| more))
        })?;
        Ok(Copied { accesses_read: read, was_interrupted, is_cut_off: read < end && trace.reader.is_cut_off() })
    }

    fn copy_packed(&self, trace: &mut Opened, out: &mut dyn Write) -> Result<Copied> {
        let started = Repacker::new(&mut trace.reader, out, self.skip, self.take);
        let mut repacker = started.map_err(|error| failure(&trace.name, &error))??;
        let was_interrupted = self.repeat(trace, |reader| repacker.step(reader))?;
        let is_cut_off = !repacker.writer().is_full() && trace.reader.is_cut_off();
        if is_cut_off { repacker.writer().flush() } else { repacker.writer().end() }?;
        Ok(Copied { accesses_read: repacker.accesses_read(), was_interrupted, is_cut_off })
    }

    /// Calls `step` until it gives false, and says whether the user stopped that early. The step's outer error is of
    /// reading, and its inner one of writing.
    fn repeat(
        &self,
        trace: &mut Opened,
        mut step: impl FnMut(&mut Reader) -> Result<std::io::Result<bool>, TraceError>,
    ) -> Result<bool> {
        let mut meter = (self.output != Path::new("-")).then(|| Meter::new("converting"));
        loop {
            let more = match step(&mut trace.reader) {
                Err(TraceError::Interrupted) => return Ok(true),
                stepped => stepped.map_err(|error| failure(&trace.name, &error))??,
            };
            if !more || interrupt::requested() {
                return Ok(more);
            }
            meter.iter_mut().for_each(|meter| meter.show(trace.reader.progress()));
        }
    }
}
