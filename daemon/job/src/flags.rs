//! A trace's errors and remarks in the command's terms: the library gives the cause, and this adds the flag to type.

use faultline_trace::{ReadOptions, Reader, Remedy, TraceError};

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
