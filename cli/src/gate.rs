//! The options that make `compare` or `diff` a gate in CI.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use faultline_results::{Gate, Measure};

use crate::values;

#[derive(clap::Args)]
pub(crate) struct GateArgs {
    /// Exit with status 1 if a later arm or recording exceeds the first by more than this
    #[arg(long, value_name = "PERCENT", value_parser = values::percent, help_heading = "As a gate")]
    fail_above: Option<f64>,

    /// What --fail-above holds to its limit; name several with commas [default: wall]
    #[arg(long, value_name = "MEASURE", requires = "fail_above", value_delimiter = ',', help_heading = "As a gate",
        value_parser = PossibleValuesParser::new([
        PossibleValue::new("wall").help("wall time"),
        PossibleValue::new("cpu").help("CPU time, which a busy machine disturbs less"),
        PossibleValue::new("faults").help("page faults, which hardly vary between runs"),
        PossibleValue::new("memory").help("peak resident memory"),
    ]).try_map(|name| serde_json::from_value::<Measure>(name.into())))]
    fail_on: Vec<Measure>,
}

impl GateArgs {
    pub(crate) fn gate(&self) -> Option<Gate> {
        let mut measures = if self.fail_on.is_empty() { vec![Measure::Wall] } else { self.fail_on.clone() };
        measures.sort();
        measures.dedup();
        Some(Gate { limit_percent: self.fail_above?, measures })
    }
}
