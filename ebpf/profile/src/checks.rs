//! Tries each way of measuring on this machine, for `faultline doctor`.
//!
//! A hook that attaches may still never fire, so each check plants a cause and looks for it.

use std::process::Command;

use faultline_account::text::{count, duration, known};
use faultline_ebpf::{Need, Session};
use faultline_host::now_ns;
use faultline_process::tasks;
use serde::Serialize;

use crate::calibration::{self, Costs};
use crate::counters::{self, Counter, Scope};
use crate::error::{perf_event_paranoid, privilege_remedy, remedy};
use crate::stacks::{Access, Method, Options, Sampler};
use crate::{ProbeChoice, Profiler, Settings, tools};

/// How well something works here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// In full.
    Ok,
    /// In part.
    Limited,
    /// Not at all.
    Missing,
}

/// One thing that was tried.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// What was tried.
    pub name: &'static str,
    /// How it went.
    pub status: Status,
    /// What was found.
    pub found: String,
    /// How to get it, if it does not work in full and something would help.
    pub remedy: Option<String>,
}

impl Check {
    /// A check that is [`Status::Ok`] or else [`Status::Missing`].
    pub fn new(name: &'static str, works: bool, found: impl Into<String>) -> Self {
        Self { name, status: if works { Status::Ok } else { Status::Missing }, found: found.into(), remedy: None }
    }

    /// Says that what is missing leaves a part that works.
    #[must_use]
    pub fn at_least_limited(self) -> Self {
        Self { status: if self.status == Status::Ok { Status::Ok } else { Status::Limited }, ..self }
    }

    /// Says how to get it, unless it works in full.
    #[must_use]
    pub fn or_else(self, remedy: impl Into<String>) -> Self {
        Self { remedy: (self.status != Status::Ok).then(|| remedy.into()), ..self }
    }
}

/// Tries the probes, the samplers, the counters and the debug info. `quick_command` is run to see it followed, and
/// `on_own_threads` plants causes in this process and looks for them with the given probes.
///
/// The first check, `ebpf`, says whether `stat` will use the probes.
pub fn run(quick_command: Command, on_own_threads: impl Fn(ProbeChoice) -> Vec<Check>) -> Vec<Check> {
    let mut checks = match tools::open_session(tools::Whose::Own, false) {
        Ok((session, costs)) => probes(&session, &costs, on_own_threads(ProbeChoice::Ebpf), quick_command),
        Err(error) => {
            let ebpf = Check { remedy: remedy(&error), ..Check::new("ebpf", false, error.to_string()) };
            let names = ["faults", "system_calls", "scheduler", "events", "commands", "stalls"];
            std::iter::once(ebpf).chain(names.map(|name| Check::new(name, false, "needs the eBPF probes"))).collect()
        }
    };
    checks.extend(on_own_threads(ProbeChoice::Fallback));
    checks.extend([sampler(), debug_info(), hardware_counters()]);
    checks
}

fn probes(session: &Session, costs: &Costs, planted: Vec<Check>, quick_command: Command) -> Vec<Check> {
    let attached = session.hooks().iter().filter(|hook| hook.failure.is_none()).count();
    let [fault, call] = [costs.0.fault, costs.0.call].map(|cost| duration(cost.probe_ns));
    let found =
        format!("loaded, {attached} tracepoints attached; they add {fault} to a fault, {call} to a system call");
    let mut checks = vec![Check::new("ebpf", true, found)];
    checks.extend(planted);
    checks.push(followed(quick_command).unwrap_or_else(|error| Check::new("commands", false, error.to_string())));
    let stalls =
        session.hooks().iter().filter(|hook| !matches!(hook.need, Need::Account | Need::Locks | Need::Shootdowns));
    let failures: Vec<&str> = stalls.filter_map(|hook| hook.failure.as_deref()).collect();
    checks.push(match failures[..] {
        [] => Check::new("stalls", true, "compaction and reclaim hooks attach; no stall was provoked"),
        _ => Check::new("stalls", false, failures.join("; ")).at_least_limited(),
    });
    let waits = session.hooks().iter().filter(|hook| matches!(hook.need, Need::Locks | Need::Shootdowns));
    let failures: Vec<&str> = waits.filter_map(|hook| hook.failure.as_deref()).collect();
    checks.extend((!failures.is_empty()).then(|| Check::new("waits", false, failures.join("; ")).at_least_limited()));
    checks
}

/// What a check tried, or why it could not.
pub type Attempt<T> = Result<T, Box<dyn std::error::Error>>;

fn followed(command: Command) -> Attempt<Check> {
    let (profiler, held) = Profiler::for_command(command)?;
    let attachment = profiler.attach(&Settings { probes: ProbeChoice::Ebpf, ..Settings::default() })?;
    held.release()?.wait()?;
    let faults = attachment.snapshot().faults;
    let (file, anonymous) = (known(faults.trace, count), known(faults.guest, count));
    let found = format!("followed a command from exec to exit: {file} faults on files, {anonymous} anonymous");
    Ok(Check::new("commands", faults.trace > Some(0) && faults.guest > Some(0), found))
}

fn sampler() -> Check {
    let sample = || -> Attempt<_> {
        let sampler = Sampler::for_threads(Options::default())?;
        let tid = tasks::own_tid();
        sampler.add_thread(tid)?;
        let (cpu_ns, given_up_ns) = (|| faultline_host::thread_cpu_ns(tid), now_ns() + 2_000_000_000);
        let until_ns = cpu_ns().map(|ns| ns + 20_000_000);
        while cpu_ns() < until_ns && now_ns() < given_up_ns {
            (0..100_000).for_each(|turn| _ = std::hint::black_box(turn));
        }
        sampler.stop();
        let tally = sampler.tally();
        Ok((tally.method, tally.threads.values().flat_map(|thread| thread.phases.values()).sum::<u64>()))
    };
    let (method, samples) = match sample() {
        Ok(sampled) => sampled,
        Err(error) => return Check::new("sampler", false, error.to_string()),
    };
    let taken = format!("{samples} samples in 20 ms, {} each", duration(calibration::sample_cost_ns(Access::Best)));
    let paranoid = known(perf_event_paranoid(), |level| level.to_string());
    let limited = |how: &str| {
        Check::new("sampler", false, format!("{how} (perf_event_paranoid={paranoid}): {taken}")).at_least_limited()
    };
    match method {
        _ if samples == 0 => Check::new("sampler", false, "started, but took no sample in 20 ms of work"),
        Some(Method::Perf) => Check::new("sampler", true, format!("perf's cpu-clock, user and kernel: {taken}")),
        Some(Method::PerfUserOnly) => limited("perf's cpu-clock, blind in the kernel"),
        _ => limited("a timer signal, for faultline's own threads only"),
    }
    .or_else(privilege_remedy())
}

fn debug_info() -> Check {
    match faultline_symbols::own_debug_info() {
        true => Check::new("debug_info", true, "this binary has the inline frames that tell phases apart"),
        false => Check::new("debug_info", false, "this binary is stripped, so parse, hash and access blur together")
            .or_else("Build it with the workspace's release profile, and do not strip it"),
    }
}

fn hardware_counters() -> Check {
    let tried = counters::KINDS.map(|(name, kind)| (name, Counter::open(kind, 0, Scope::Thread).err()));
    let names = |works: bool| {
        tried.iter().filter(|(_, error)| error.is_none() == works).map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    };
    let Some(error) = tried.iter().find_map(|(_, error)| error.as_ref()) else {
        return Check::new("counters", true, names(true));
    };
    let check = match error.kind() {
        std::io::ErrorKind::PermissionDenied => {
            Check::new("counters", false, "no permission to count").or_else(privilege_remedy())
        }
        _ => Check::new("counters", false, format!("this machine does not count {}", names(false)))
            .or_else("Run on bare metal, or have the hypervisor pass the CPU's counters through"),
    };
    if names(true).is_empty() { check } else { check.at_least_limited() }
}
