//! One child process: what it used, what it met on the machine, and what it said.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use faultline_process::{HeldCommand, Spent};
use faultline_results::{Flag, Run};

use super::host::{Totals, tick_ns};
use crate::Frontend;

/// How much of a failed child's last words is shown.
const TAIL_BYTES: u64 = 2048;
/// A run that read less than this from a disk is not cold; that is a stray page of code.
const COLD_BYTES: u64 = 256 << 10;

/// A child that has ended.
pub(super) struct Ended {
    pub(super) status: ExitStatus,
    pub(super) spent: Spent,
    /// What the host did meanwhile, the child's part included.
    pub(super) host: Totals,
}

/// Runs `command` to its end, or until an interrupt.
pub(super) fn run(command: Command, frontend: &dyn Frontend) -> Result<Ended> {
    let held = HeldCommand::fork(command)?;
    let before = Totals::now();
    let (status, spent) = held.release()?.wait_or_end(|| frontend.is_interrupted())?;
    Ok(Ended { status, spent, host: Totals::now().since(before) })
}

impl Ended {
    pub(super) fn cpu_ns(&self) -> u64 {
        self.spent.usage.user_ns + self.spent.usage.system_ns
    }

    /// A run with only what it met on the machine. `helpers_ns` is CPU time that was spent on its behalf.
    pub(super) fn surroundings(&self, is_trace_cold: bool, helpers_ns: u64) -> Run {
        let others_cpu_ns = self.host.busy_ns.map(|busy_ns| busy_ns.saturating_sub(self.cpu_ns() + helpers_ns));
        let is_cold = is_trace_cold || self.spent.usage.disk_read_bytes >= COLD_BYTES;
        let is_busy = others_cpu_ns.is_some_and(|others_ns| self.met_busy_machine(others_ns));
        Run {
            others_cpu_ns,
            runqueue_ns: self.spent.runqueue_ns,
            host_fallbacks: self.host.fallbacks,
            host_compaction_stalls: self.host.compaction_stalls,
            flags: is_cold.then_some(Flag::Cold).into_iter().chain(is_busy.then_some(Flag::Busy)).collect(),
            ..Run::default()
        }
    }

    /// Whether others took a quarter of the machine, or kept the child off its CPU for a tenth of the time.
    fn met_busy_machine(&self, others_ns: u64) -> bool {
        let Spent { wall_ns, runqueue_ns, .. } = self.spent;
        let crowded = others_ns > wall_ns * self.host.cpus / 4 + 2 * tick_ns();
        // A child with more threads than CPUs waits for itself.
        let waited_ns = runqueue_ns.unwrap_or(0).min(others_ns);
        crowded || waited_ns > (wall_ns / 10).max(1_000_000)
    }
}

pub(super) fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was ended by {status}"),
    }
}

/// A file for a child's output. Unlike a pipe, it needs no reader to run beside the child.
pub(super) fn scratch() -> Result<File> {
    // A run could not say that the file is full, so writing is tried here.
    let tried = tempfile::tempfile().and_then(|file| file.write_all_at(b"\n", 0).and(file.set_len(0)).map(|()| file));
    tried.with_context(|| format!("cannot write a file in {}", std::env::temp_dir().display()))
}

/// Up to the last `most_bytes` of a child's output. What cannot be read is left out.
pub(super) fn last_text(mut file: &File, most_bytes: u64) -> String {
    let mut bytes = Vec::new();
    let length = file.metadata().map_or(0, |found| found.len());
    let _ = file.seek(SeekFrom::Start(length.saturating_sub(most_bytes))).and_then(|_| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The last lines of a child's output, without the prefix of faultline's own.
pub(super) fn tail(file: &File) -> Vec<String> {
    last_text(file, TAIL_BYTES).lines().map(|line| line.trim_start_matches("faultline: ").to_owned()).collect()
}
