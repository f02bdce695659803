//! How to measure.

use std::fmt;
use std::str::FromStr;

use faultline_account::rules::Rules;
use serde::{Deserialize, Serialize};

/// What is to measure the kernel's side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeChoice {
    /// The eBPF probes if they load, else the fallback.
    #[default]
    Auto,
    /// The eBPF probes, or an error.
    Ebpf,
    /// Only what needs no privilege.
    Fallback,
}

impl fmt::Display for ProbeChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Ebpf => "ebpf",
            Self::Fallback => "fallback",
        })
    }
}

impl FromStr for ProbeChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = [Self::Auto, Self::Ebpf, Self::Fallback].into_iter().find(|choice| choice.to_string() == text);
        named.ok_or("the choices are auto, ebpf and fallback")
    }
}

/// How to measure.
#[derive(Clone, Default)]
pub struct Settings {
    /// What is to measure the kernel's side.
    pub probes: ProbeChoice,
    /// The rules that turn samples into phases.
    pub rules: Rules,
    /// How often each running thread is sampled, if not at the usual rate.
    pub frequency_hz: Option<u32>,
    /// The share of its time, from 0 to 1, that measuring another program may cost it. Without a limit, the hooks
    /// stay on throughout.
    pub max_overhead: Option<f64>,
}
