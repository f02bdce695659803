//! `faultline convert`: writes the accesses of any trace as a raw one.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use faultline_account::text::count;

use super::Opened;
use crate::progress::Meter;
use crate::trace_options::TraceArgs;
use crate::{output, values};

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline convert gzip.log -o gzip.bin
  faultline convert 600.perlbench.champsimtrace.xz --skip-fetches -o perlbench.bin.zst
  faultline convert gzip.bin --skip 10M --take 1M -o middle.bin";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trace of any format, a DynamoRIO folder, or - for standard input
    #[arg(value_name = "IN")]
    trace: PathBuf,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Compress with zstd [default: if OUT ends in .zst]
    #[arg(long)]
    zstd: bool,

    /// Leave out the first N accesses
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = values::count)]
    skip: u64,

    /// Write at most N accesses, and read no further
    #[arg(long, value_name = "N", value_parser = values::count)]
    take: Option<u64>,

    #[command(flatten)]
    reading: TraceArgs,
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        super::refuse_terminal(&self.output)?;
        let extension = self.output.extension().unwrap_or_default().to_ascii_lowercase();
        if ["gz", "xz", "zip", "bz2"].iter().any(|other| extension == *other) {
            let advice = "end the name in .zst, or use -o - and pipe it into the compressor";
            return Err(output::Usage(format!("convert compresses with zstd only; {advice}")).into());
        }
        let mut trace = Opened::new(&self.trace, &self.reading, Arc::default())?;
        let read = output::write_file(&self.output, |out| {
            if !self.zstd && extension != "zst" && extension != "zstd" {
                return self.copy(&mut trace, out);
            }
            let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            let read = self.copy(&mut trace, &mut encoder)?;
            encoder.finish()?;
            Ok(read)
        })?;
        trace.print_remarks();
        let written = read.saturating_sub(self.skip);
        if self.take.map_or(self.skip > 0 && written == 0, |take| written < take) {
            let (name, read, written) = (trace.name, count(read), count(written));
            output::remark(format_args!("{name} has only {read} accesses, so {written} were written"));
        }
        Ok(())
    }

    /// Writes the range, and gives the number of accesses read.
    fn copy(&self, trace: &mut Opened, out: &mut dyn Write) -> Result<u64> {
        let end = self.take.map_or(u64::MAX, |take| self.skip.saturating_add(take));
        let mut meter = (self.output != Path::new("-")).then(|| Meter::new("converting"));
        let (mut read, mut records, mut more) = (0, Vec::new(), end > 0);
        while more {
            let batch = trace.reader.next_batch(|access| {
                if read >= self.skip {
                    access.encode(&mut records);
                }
                read += 1;
                if read < end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            more = batch.map_err(|error| super::failure(&trace.name, &error))?;
            out.write_all(&records)?;
            records.clear();
            meter.iter_mut().for_each(|meter| meter.show(trace.reader.progress()));
        }
        Ok(read)
    }
}
