//! `faultline gen`: writes a seeded workload.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use faultline_trace::generate::{BadWorkload, Encoding, Shape, Workload};

use crate::output::{self, Usage};
use crate::progress::Meter;
use crate::values;

pub(super) const EXAMPLES: &str = "\
Examples:
  faultline gen exec -o exec.bin
  faultline gen scatter --accesses 30M --size 1G --seed 7 -o scatter.bin
  faultline gen exec --format lackey -o exec.log
  faultline gen touch --size 1T --values zero -o - | faultline replay --resident 64M -";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pattern of the accesses
    shape: ShapeName,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// The length [default: one pass for touch and kv, 1M for edges, else 20M]
    #[arg(short = 'n', long, value_name = "N", value_parser = values::count)]
    accesses: Option<u64>,

    /// The same seed gives the same trace
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The data ranged over [default: exec 56M, scatter 2G, touch 256M, kv 1G]
    #[arg(long, value_parser = values::size)]
    size: Option<u64>,

    /// Raw records, or the same accesses as Lackey text
    #[arg(long, default_value = "raw")]
    format: FormatName,

    /// Touch every Nth page; --size still counts touched pages only
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = values::count, help_heading = "For touch")]
    stride: u64,

    /// Store random non-zero words, or zeros
    #[arg(long, default_value = "mix", help_heading = "For touch")]
    values: ValuesName,

    /// After the stores, load each word again
    #[arg(long, help_heading = "For touch")]
    read_back: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ShapeName {
    /// One store, then 2-byte fetches in a loop on an unwritten page
    Fib,
    /// A RISC-V-like program: loops of fetches, with stack and heap traffic
    Exec,
    /// Uniform loads and stores over 64 islands across the address space
    Scatter,
    /// One 8-byte store in each page, in order
    Touch,
    /// Every width, unaligned, around page borders and both ends of the address space
    Edges,
    /// 512 KiB values, each with a random 64-byte header and a zero in each other page
    Kv,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FormatName {
    Raw,
    Lackey,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ValuesName {
    Mix,
    Zero,
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        let shape = match self.shape {
            ShapeName::Fib => Shape::Fib,
            ShapeName::Exec => Shape::Exec,
            ShapeName::Scatter => Shape::Scatter,
            ShapeName::Touch => Shape::Touch,
            ShapeName::Edges => Shape::Edges,
            ShapeName::Kv => Shape::KeyValue,
        };
        let Self { accesses, seed, size, stride, read_back, .. } = self;
        let workload =
            Workload { shape, accesses, seed, size, stride, zeros: self.values == ValuesName::Zero, read_back };
        let length = workload.length().map_err(|error| Usage(by_flags(error)))?;
        let encoding = if self.format == FormatName::Raw { Encoding::Raw } else { Encoding::Lackey };
        if encoding == Encoding::Raw {
            super::refuse_terminal(&self.output)?;
        }
        // In a pipeline, the command at the other end shows the progress.
        let mut meter = (self.output != Path::new("-")).then(|| Meter::new("writing"));
        let mut progress = |done| meter.iter_mut().for_each(|meter| meter.show((done, Some(length))));
        output::Draft::create_public(&self.output)?.write(|out| Ok(workload.write(encoding, out, &mut progress)?))
    }
}

/// `error` with flags in place of the workload's fields.
fn by_flags(error: BadWorkload) -> String {
    let (fields, problem) = error.parts();
    let flag =
        |&field: &&str| if field == "zeros" { "--values".to_owned() } else { format!("--{}", field.replace('_', "-")) };
    format!("{} {problem}", fields.iter().map(flag).collect::<Vec<_>>().join(", "))
}
