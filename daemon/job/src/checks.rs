//! Plants causes in a job and looks for them in its account, for `faultline doctor`.

use std::time::Duration;

use faultline_account::text::{count, duration, known};
use faultline_account::{EventFilter, EventKind, Measurement, Region, Row};
use faultline_mapping::observe::{self, Role};
use faultline_mapping::{Mapper, Purpose, Thp};
use faultline_profile::checks::{Attempt, Check};
use faultline_profile::{ProbeChoice, Settings};

use crate::JobProfiler;

const PAGES: u64 = 256;
const NAP: Duration = Duration::from_millis(10);

/// Whether `probes` find what was planted.
pub fn planted(probes: ProbeChoice) -> Vec<Check> {
    if probes == ProbeChoice::Fallback {
        return vec![fallback()];
    }
    match planted_job(probes) {
        Ok((measurement, events)) => judge(&measurement, events).into(),
        Err(error) => vec![Check::new("faults", false, error.to_string())],
    }
}

/// Maps, touches and unmaps [`PAGES`] guest pages, then sleeps. Also gives the guest faults that came as events.
fn planted_job(probes: ProbeChoice) -> Attempt<(Measurement, Option<u64>)> {
    let profiler = JobProfiler::default();
    let attachment = profiler.attach(&Settings { probes, ..Settings::default() })?;
    let subscription = attachment.subscribe(&EventFilter { kinds: vec![EventKind::Fault], ..EventFilter::default() });
    let entered = observe::enter(profiler.observer(), Role::Replay, "doctor");
    let mut block = Mapper::default().block(Purpose::Guest, PAGES as usize * faultline_host::page_size(), Thp::None)?;
    block.iter_mut().step_by(faultline_host::page_size()).for_each(|byte| *byte = 1);
    drop(std::hint::black_box(block));
    std::thread::sleep(NAP);
    drop(entered);
    let events = subscription.ok().map(|mut subscription| {
        let events = std::iter::from_fn(|| subscription.next(NAP)).flatten();
        events.filter(|event| event.region == Some(Region::Guest)).count() as u64
    });
    Ok((attachment.snapshot(), events))
}

fn judge(measurement: &Measurement, events: Option<u64>) -> [Check; 4] {
    let Measurement { faults, syscalls, .. } = measurement;
    let agrees = faults.count.zip(faults.populated).map(|(seen, populated)| seen + populated) == faults.rusage_count;
    let [guest, mmap, munmap, delivered] =
        [faults.guest, syscalls.mmap.count, syscalls.munmap.count, events].map(|number| known(number, count));
    let (blocked_ns, verdict) = (measurement.account.get(&Row::Blocked), if agrees { "agrees" } else { "disagrees" });
    let median = known(faults.p50_ns, duration);
    [
        Check::new(
            "faults",
            agrees && faults.guest == Some(PAGES),
            format!("saw {guest} of {PAGES} planted, median {median}; rusage {verdict}"),
        ),
        Check::new(
            "system_calls",
            syscalls.mmap.count > Some(0) && syscalls.munmap.count > Some(0),
            format!("saw {mmap} mmap and {munmap} munmap for one planted mapping"),
        ),
        Check::new(
            "scheduler",
            blocked_ns > Some(NAP.as_nanos() as u64 / 2),
            format!("saw {} blocked for a sleep of {} ms", known(blocked_ns, duration), NAP.as_millis()),
        ),
        Check::new("events", events == Some(PAGES), format!("delivered {delivered} of {PAGES} fault events")),
    ]
}

fn fallback() -> Check {
    match planted_job(ProbeChoice::Fallback) {
        Err(error) => Check::new("fallback", false, error.to_string()),
        Ok((measurement, _)) if measurement.faults.count < Some(PAGES) => {
            Check::new("fallback", false, format!("rusage counts fewer than the {PAGES} planted faults"))
        }
        Ok((measurement, _)) if measurement.account.get(&Row::Runqueue).is_none() => {
            Check::new("fallback", false, "counts faults, but cannot tell runqueue from blocked")
                .at_least_limited()
                .or_else("Mount /proc, on a kernel with CONFIG_SCHED_INFO")
        }
        Ok(_) => Check::new("fallback", true, "fault counts, CPU time and waits, without privilege"),
    }
}
