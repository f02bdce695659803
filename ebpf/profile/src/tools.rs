//! What one attachment measures with, whatever its target.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use faultline_account::rules::Rules;
use faultline_account::text::count;
use faultline_account::{Counters, Event, Region};
use faultline_ebpf::{ProbeError, Probes, PythonReader, Session, SessionSettings, SiteReader};
use faultline_host::lock;
use faultline_host::now_ns;

use crate::calibration::{self, Costs};
use crate::error::explain;
use crate::reading::Readings;
use crate::stacks::{Access, Options, Sampler};
use crate::{ProbeChoice, ProfileError, Settings};

/// A sample costs 10 µs or more in a virtual machine, and measuring our own threads may cost them 5% in all.
const OWN_THREADS_HZ: u32 = 599;

/// Under a limit, the first of these rates whose samples take no more than a part of it. None is a round number, so
/// that sampling does not fall in step with the program.
const BUDGETED_HZ: [u32; 5] = [499, 251, 101, 53, 19];
const FOR_SAMPLES: f64 = 0.25;
/// Fewer cost less than calibrating them would.
const FEW_SAMPLES: u64 = 20;
const FEW_SWITCHES: u64 = 500;

/// Whose threads are measured, which decides where their perf events are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Whose {
    Own,
    /// Another program's, which inherit their events.
    Command,
    /// Another program's, with events on the CPUs.
    OnCpus,
}

/// Takes readings of a target's threads.
pub trait Meter: Send + Sync {
    /// What it measures with.
    fn tools(&self) -> &Tools;
    /// Every thread's reading so far, and their counters together.
    fn read(&self) -> (Readings, Counters);
    /// Ends the measurement for good. The readings stay.
    fn stop(&self);
    /// A held command is about to be let go.
    fn command_starts(&self) {}
    /// What adds to one reader's faults from now on, if the target knows more of them than the probes do.
    fn annotator(&self) -> Option<Box<dyn Annotator>> {
        None
    }
}

/// Adds to events what only their target knows.
pub trait Annotator: Send {
    /// Called a few milliseconds after the events, unless their reader has fallen behind. Their `wall_ns`
    /// counts from `origin_ns`.
    fn annotate(&mut self, events: &mut [Event], origin_ns: u64);
}

/// Knows what this process's own mappings are for.
pub trait OwnRegions: Send + Sync {
    /// Whether there were more mappings than the probes can be told of.
    fn has_overflowed(&self) -> bool;
    /// What a call at `at_ns` mapped or unmapped. The probes cannot know: a range is listed only after its mmap, and
    /// taken off before its munmap.
    fn of_call(&self, at_ns: u64, address: u64, bytes: u64) -> Region;
}

/// The probes, the sampler and the span of one attachment.
pub struct Tools {
    /// The probes and their costs, or why there are none.
    probes: Result<(Arc<Session>, Costs), String>,
    /// What this process's mappings are for, if its own threads are probed.
    pub(crate) regions: Option<&'static dyn OwnRegions>,
    /// The sampler, if one could start.
    pub sampler: Option<Sampler>,
    /// How the samples may be taken, and how often.
    access: Access,
    pub(crate) period_ns: u64,
    /// These two are calibrated when they first matter.
    sample_cost_ns: OnceLock<u64>,
    events_switch_ns: OnceLock<u64>,
    pub(crate) rules: Rules,
    /// When measuring began and ended.
    pub span: Span,
    caveats: Mutex<Vec<String>>,
    /// How many are missing, by cause.
    lost_threads: Mutex<BTreeMap<String, u64>>,
}

impl Tools {
    /// Tools for threads of this process. `regions` is called if the probes load.
    pub fn for_own_threads(
        settings: &Settings,
        regions: impl FnOnce(&'static Probes) -> &'static dyn OwnRegions,
    ) -> Result<Self, ProfileError> {
        let tools = Self::new(settings, Whose::Own)?;
        Ok(Self { regions: tools.session().ok().and_then(|_| Probes::get().ok()).map(regions), ..tools })
    }

    pub(crate) fn for_process(settings: &Settings, is_running: bool) -> Result<Self, ProfileError> {
        Self::new(settings, if is_running || settings.max_overhead.is_some() { Whose::OnCpus } else { Whose::Command })
    }

    fn new(settings: &Settings, whose: Whose) -> Result<Self, ProfileError> {
        let foreign = whose != Whose::Own;
        let by_mapping = foreign && settings.rules.has_mapping_rules();
        let probes = match settings.probes {
            ProbeChoice::Fallback => Err("the fallback was asked for".to_owned()),
            ProbeChoice::Auto => open_session(whose, by_mapping).map_err(|error| explain(&error)),
            ProbeChoice::Ebpf => Ok(open_session(whose, by_mapping).map_err(ProfileError::Probes)?),
        };
        let access = if settings.probes == ProbeChoice::Fallback { Access::Unprivileged } else { Access::Best };
        let usual_hz = if foreign { Options::default().frequency_hz } else { OWN_THREADS_HZ };
        let sample_cost_ns = OnceLock::new();
        let affordable_hz = |limit: f64| {
            let cost_ns = *sample_cost_ns.get_or_init(|| calibration::sample_cost_ns(access));
            let affordable = |hz: &u32| f64::from(*hz) * cost_ns as f64 / 1e9 <= limit * FOR_SAMPLES;
            BUDGETED_HZ.into_iter().find(affordable).unwrap_or(BUDGETED_HZ[BUDGETED_HZ.len() - 1])
        };
        let frequency_hz =
            settings.frequency_hz.or_else(|| settings.max_overhead.map(affordable_hz)).unwrap_or(usual_hz);
        let options = Options { frequency_hz, rules: settings.rules.clone(), access };
        let sampler = match &probes {
            Ok((session, _)) if session.is_on_cpus() => Sampler::on_cpus(options, session.clone()),
            _ if foreign => Sampler::for_processes(options),
            _ => Sampler::for_threads(options),
        };
        if let (Ok((session, _)), Ok(sampler)) = (&probes, &sampler)
            && let Some(culprits) = SiteReader::of_culprits(session).map_err(ProfileError::Probes)?
        {
            sampler.add_stacks(culprits);
            sampler.add_python(PythonReader::open(session).map_err(ProfileError::Probes)?);
        }
        let caveat =
            sampler.as_ref().err().map(|error| format!("User time has no phases: no sampler started: {error}."));
        Ok(Self {
            probes,
            regions: None,
            period_ns: sampler.as_ref().map_or(1, Sampler::period_ns),
            sampler: sampler.ok(),
            access,
            sample_cost_ns,
            events_switch_ns: OnceLock::new(),
            rules: settings.rules.clone(),
            span: Span::default(),
            caveats: Mutex::new(caveat.into_iter().collect()),
            lost_threads: Mutex::default(),
        })
    }

    /// The probes' session, or why there is none.
    pub fn session(&self) -> Result<&Arc<Session>, &str> {
        self.probes.as_ref().map(|(session, _)| session).map_err(String::as_str)
    }

    pub(crate) fn costs(&self) -> Option<&Costs> {
        self.probes.as_ref().ok().map(|(_, costs)| costs)
    }

    /// What taking one sample costs the sampled thread. For a few `samples` that is not worth finding out.
    pub(crate) fn sample_cost_ns(&self, samples: u64) -> u64 {
        if samples < FEW_SAMPLES {
            0
        } else {
            *self.sample_cost_ns.get_or_init(|| calibration::sample_cost_ns(self.access))
        }
    }

    /// What the hooks add to one context switch, and the thread's perf events too if there are many `switches`.
    pub(crate) fn switch_cost_ns(&self, switches: u64) -> u64 {
        let Ok((session, costs)) = &self.probes else { return 0 };
        let events_ns = match session.is_on_cpus() || switches < FEW_SWITCHES {
            true => 0,
            false => *self.events_switch_ns.get_or_init(calibration::events_switch_ns),
        };
        // A switch and its wake-up run two hooks that read the clock, as a call does.
        costs.0.call.probe_ns + events_ns
    }

    /// Whether a later attachment that wants `choice` can share these tools.
    pub(crate) fn satisfies(&self, choice: ProbeChoice) -> Result<(), ProfileError> {
        match (choice, self.session()) {
            (ProbeChoice::Ebpf, Err(reason)) => Err(ProfileError::AlreadyFallback { reason: reason.to_owned() }),
            _ => Ok(()),
        }
    }

    /// Adds to what the account says is missing or doubtful.
    pub fn caveat(&self, text: String) {
        let mut caveats = lock(&self.caveats);
        // One cause can strike every thread.
        if caveats.len() < 4 && !caveats.contains(&text) {
            caveats.push(text);
        }
    }

    pub(crate) fn caveats(&self) -> Vec<String> {
        let missing = |(cause, &threads): (&String, &u64)| match threads {
            1 => format!("A thread is missing from the account: {cause}."),
            _ => format!("{} threads are missing from the account: {cause}.", count(threads)),
        };
        let mut caveats: Vec<String> = lock(&self.lost_threads).iter().map(missing).collect();
        caveats.extend_from_slice(&lock(&self.caveats));
        caveats
    }

    /// Counts a thread that could not be measured.
    pub fn lose_thread(&self, cause: &str) {
        *lock(&self.lost_threads).entry(cause.to_owned()).or_default() += 1;
    }

    pub(crate) fn lost_threads(&self) -> u64 {
        lock(&self.lost_threads).values().sum()
    }

    /// Ends the span, every thread's account and all sampling.
    pub fn stop_as_of(&self, end_ns: u64) {
        self.session().iter().for_each(|session| session.stop());
        self.sampler.iter().for_each(Sampler::stop);
        self.span.end(end_ns);
    }
}

pub(crate) fn open_session(whose: Whose, by_mapping: bool) -> Result<(Arc<Session>, Costs), ProbeError> {
    // Attaching a tracepoint soon after it was detached waits for the kernel, so the calibration's session stays
    // open until this one shares its hooks.
    let (costs, _hooks) = calibration::costs()?;
    let (foreign, on_cpus) = (whose != Whose::Own, whose == Whose::OnCpus);
    let session =
        Session::open(SessionSettings { foreign, by_mapping, costs: costs.0, samples_faults: !on_cpus, on_cpus })?;
    Ok((session, costs))
}

/// When the measurement began and ended, on CLOCK_MONOTONIC. Zero stands for not yet.
#[derive(Default)]
pub struct Span {
    origin_ns: AtomicU64,
    end_ns: AtomicU64,
}

impl Span {
    /// Begins the span, or takes it up again if it had ended.
    pub fn open(&self) {
        let _ = self.origin_ns.compare_exchange(0, now_ns(), Relaxed, Relaxed);
        self.end_ns.store(0, Relaxed);
    }

    /// Ends the span, unless it has ended.
    pub fn end(&self, at_ns: u64) {
        let _ = self.end_ns.compare_exchange(0, at_ns, Relaxed, Relaxed);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.end_ns.load(Relaxed) != 0
    }

    pub(crate) fn origin_ns(&self) -> u64 {
        self.origin_ns.load(Relaxed)
    }

    pub(crate) fn length_ns(&self) -> u64 {
        match (self.origin_ns(), self.end_ns.load(Relaxed)) {
            (0, _) => 0,
            (origin_ns, 0) => now_ns().saturating_sub(origin_ns),
            (origin_ns, end_ns) => end_ns.saturating_sub(origin_ns),
        }
    }
}
