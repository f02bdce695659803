//! The options of every command that reads a trace.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use faultline_trace::{Columns, Format, Input, ReadOptions, Values};

use crate::output::Usage;
use crate::values;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Only for a trace: reading it")]
pub(crate) struct TraceArgs {
    /// The trace's format [default: told by its content]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Format::all().map(Format::name))
        .try_map(|name| name.parse::<Format>()))]
    format: Option<Format>,

    /// The columns of a text trace, as in core,op,address: op, address, size, value, or any other name to pass one over
    #[arg(long, value_name = "NAMES")]
    columns: Option<Columns>,

    /// Map the trace, or read it into a buffer [default: mmap for a file, read for a pipe]
    #[arg(long, value_name = "MODE", value_parser = PossibleValuesParser::new(["mmap", "read"])
        .map(|mode| if mode == "mmap" { Input::Mmap } else { Input::Read }))]
    input: Option<Input>,

    /// How much each read call asks for; implies --input read unless that is given [default: 256K]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,

    /// Drop instruction fetches instead of replaying them as loads
    #[arg(long)]
    skip_fetches: bool,

    /// What stores write where the trace has no values: a mix of their position, or zeros [default: mix]
    #[arg(long, value_parser = PossibleValuesParser::new(["mix", "zero"])
        .map(|values| if values == "zero" { Values::Zero } else { Values::Mix }))]
    values: Option<Values>,

    /// The size of an access where the trace gives none [default: the tool's convention, else 8]
    #[arg(long, value_name = "BYTES", value_parser = values::size)]
    size: Option<u64>,

    /// The base of addresses written without 0x [default: the likelier, with a warning if unclear]
    #[arg(long, value_name = "BASE", value_parser = PossibleValuesParser::new(["10", "16"])
        .try_map(|base| base.parse::<u32>()))]
    radix: Option<u32>,

    /// Refuse lines that are not records, text after a record's last field, and an unfinished last line
    #[arg(long)]
    strict: bool,

    /// The most threads that share a trace's accesses [default: 2] or parse its text [default: 4]; with 1, none works ahead
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
}

impl TraceArgs {
    /// The options for the reader, or a usage error.
    pub(crate) fn read_options(&self) -> Result<ReadOptions> {
        let Self { format, columns, input, buffer, skip_fetches, values, size, radix, strict, threads } = self.clone();
        let values = values.unwrap_or_default();
        let options =
            ReadOptions { format, columns, input, buffer, skip_fetches, values, size, radix, strict, threads };
        faultline_job::flags::check(&options).map_err(Usage)?;
        Ok(options)
    }
}
