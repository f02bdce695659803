//! The machine and the build behind a result.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{UNKNOWN, bytes, known};

/// Where a result was measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The host's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// The architecture, as `uname -m` names it.
    pub architecture: String,
    /// The CPU's model.
    pub cpu: Option<String>,
    /// The CPUs that faultline was allowed to use.
    pub cpus: Option<usize>,
    /// The machine's memory.
    pub memory_bytes: Option<u64>,
    /// The general THP mode.
    pub thp_enabled: Option<String>,
    /// When a fault compacts memory to get a huge page.
    pub thp_defrag: Option<String>,
    /// faultline's version, marked if it is a debug build.
    pub build: String,
}

impl Machine {
    /// Whether a program that asks for transparent huge pages can get them.
    pub fn offers_huge_pages(&self) -> bool {
        self.thp_enabled.as_deref().is_some_and(|mode| mode != "never")
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, kernel, architecture, build, .. } = self;
        let cpu = self.cpu.as_deref().unwrap_or(architecture);
        let cpus = self.cpus.map_or_else(|| UNKNOWN.to_owned(), |cpus| cpus.to_string());
        let memory = known(self.memory_bytes, bytes);
        write!(formatter, "{host}, {cpus} × {cpu}, {memory}, Linux {kernel}, faultline {build}")
    }
}
