//! The arguments that name running processes.

use std::path::PathBuf;

use anyhow::Result;
use faultline_process::Members;

use super::PROGRAM_HEADING;

/// At most one of them. Other arguments can name the group `processes`.
#[derive(clap::Args, Clone, Debug)]
#[group(id = "processes", multiple = false)]
pub(crate) struct ProcessArgs {
    /// Running processes, with their children
    #[arg(short, long, value_name = "PID,…", value_delimiter = ',', help_heading = PROGRAM_HEADING,
        value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub(crate) pid: Vec<u32>,

    /// The processes of a cgroup, such as a container's
    #[arg(long, value_name = "PATH", help_heading = PROGRAM_HEADING)]
    cgroup: Option<PathBuf>,

    /// The processes of a systemd unit
    #[arg(long, value_name = "NAME", help_heading = PROGRAM_HEADING)]
    unit: Option<String>,
}

impl ProcessArgs {
    pub(crate) fn names_any(&self) -> bool {
        !self.words().is_empty()
    }

    /// The words that name the same processes to another command.
    pub(crate) fn words(&self) -> Vec<String> {
        let pids: Vec<String> = self.pid.iter().map(u32::to_string).collect();
        let named = [
            ("-p", (!pids.is_empty()).then(|| pids.join(","))),
            ("--cgroup", self.cgroup.as_ref().map(|path| path.display().to_string())),
            ("--unit", self.unit.clone()),
        ];
        named.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
    }

    /// The processes, if any were named.
    pub(crate) fn members(&self) -> Result<Option<Members>> {
        let members = match (&self.pid[..], &self.cgroup, &self.unit) {
            ([], None, None) => return Ok(None),
            (_, Some(path), _) => Members::of_cgroup(path),
            (_, _, Some(name)) => Members::of_unit(name),
            (pids, ..) => Members::of_pids(pids),
        };
        faultline_process::tasks::check_ours()?;
        Ok(Some(members?))
    }
}
