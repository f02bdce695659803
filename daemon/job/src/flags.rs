//! The command line's side of a replay: how its flags' values are read, and which flag cures a trace's error.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
pub use faultline_trace::parse_size as size;
use faultline_trace::{ReadOptions, Reader, Remedy, TraceError};
use serde::de::DeserializeOwned;

/// The heading of the flags about the guest's memory.
pub const MEMORY: &str = "Only for a trace: large guests and snapshots";

/// A parser for the names under which `T` is serialized, so that flags and JSON agree.
pub fn choice<T>(names: &'static [(&'static str, &'static str)]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names.iter().map(|&(name, help)| PossibleValue::new(name).help(help)))
        .try_map(|name| serde_json::from_value(name.into()))
}

/// A length of time: `50us`, `10ms`, `1.5s`, `2m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    parsed.map_err(|error| format!("{error}; write a time like 50us, 10ms or 2m"))
}

/// `error`, and the flag that may cure it.
pub fn error(error: &TraceError) -> String {
    with_flag(error.to_string(), error.remedy())
}

/// What the user should be told about the part of the trace that `reader` has read.
pub fn remarks(reader: &Reader) -> Vec<String> {
    reader.remarks_with_remedies().into_iter().map(|remark| with_flag(remark.text, remark.remedy)).collect()
}

/// Refuses an option outside its limits, by its flag.
pub fn check(options: &ReadOptions) -> Result<(), String> {
    options.outside_limits().map_or(Ok(()), |(option, limit)| Err(format!("--{option} must be {limit}")))
}

fn with_flag(cause: String, remedy: Option<Remedy>) -> String {
    let advice = match remedy {
        Some(Remedy::Format(format)) => format!("--format {format} reads it as that"),
        Some(Remedy::NameFormat) => "--format settles it".to_owned(),
        Some(Remedy::DetectFormat) => "check --format, or leave it out".to_owned(),
        Some(Remedy::ConfirmFormat(format)) => format!("--format {format} confirms that, --columns gives other roles"),
        Some(Remedy::Columns(columns)) => format!("the likeliest is --columns {columns}"),
        Some(Remedy::NameColumns) => "which is which? Give --columns: a name for each, with commas between. The \
                                      names op, address, size and value are read, and any other is passed over"
            .to_owned(),
        Some(Remedy::ConfirmColumns(columns)) => format!("--columns {columns} confirms that"),
        Some(Remedy::Radix(radix)) => format!("--radix {radix} reads the addresses in base {radix}"),
        Some(Remedy::ConfirmRadix(radix)) => {
            format!("--radix {radix} confirms that, --radix {} changes it", if radix == 10 { 16 } else { 10 })
        }
        Some(Remedy::Lenient) => "only --strict refuses that".to_owned(),
        _ => return cause,
    };
    format!("{cause} ({advice})")
}
