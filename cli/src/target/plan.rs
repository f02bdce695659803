//! What a command wants from its target.

use std::time::Duration;

use faultline_account::EventFilter;

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub(crate) events: Events,
    /// Whether to keep sampled stacks.
    pub(crate) samples: bool,
    /// Whether the samples bring the stacks of a program's mapping calls, where the probes can take them.
    pub(crate) sites: bool,
    /// How often to sample, if not at the default rate.
    pub(crate) frequency_hz: Option<u32>,
    /// The time between readings, if any are wanted before the end.
    pub(crate) interval: Option<Duration>,
    /// Whether to show a replay's progress on a terminal.
    pub(crate) progress: bool,
    pub(crate) command_output: CommandOutput,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Events {
    #[default]
    Unwanted,
    /// All of them, if the eBPF probes are in use.
    IfPossible,
    /// Without the eBPF probes nothing starts.
    Required(EventFilter),
}

/// Where a command's standard output goes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum CommandOutput {
    #[default]
    Untouched,
    ToStandardError,
    /// It is printed with the result.
    Held,
}

impl CommandOutput {
    /// Out of the way, if faultline's own standard output `is_data` for another program.
    pub(crate) fn beside(is_data: bool) -> Self {
        if is_data { Self::ToStandardError } else { Self::Untouched }
    }
}
