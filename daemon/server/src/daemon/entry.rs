//! One job as the daemon knows it, and measuring it.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use faultline_account::Measurement;
use faultline_account::rules::Rules;
use faultline_job::Handle;
use faultline_job::outcome::Tiers;
use faultline_profile::{Attachment, ProbeChoice, Settings};
use tokio::sync::watch;

use super::refusal::{Refusal, Result};
use crate::api::{JobInfo, JobState, Measure};
use crate::metrics::{Contribution, Totals};
use faultline_host::lock;

pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) uid: u32,
    info: watch::Sender<JobInfo>,
    /// Gone once the job has ended, so that the history holds nothing but plain data.
    live: Mutex<Option<Arc<Live>>>,
}

/// What there is of a job only until it ends.
pub(super) struct Live {
    pub(super) handle: Handle,
    /// How the job asked to be measured.
    own_settings: Option<Settings>,
    /// The state to end in, once somebody has asked the job to stop.
    stopped_as: Mutex<Option<JobState>>,
    contribution: Mutex<Contribution>,
    totals: Arc<Totals>,
}

impl Entry {
    pub(super) fn new(info: JobInfo, live: Option<Arc<Live>>) -> Arc<Self> {
        Arc::new(Self { id: info.id, uid: info.uid, info: watch::Sender::new(info), live: Mutex::new(live) })
    }

    /// The job as it is now.
    pub(super) fn info(&self) -> JobInfo {
        let live = self.live();
        let mut info = self.info.borrow().clone();
        if info.state == JobState::Running {
            info.progress = live.map(|live| live.handle.progress());
        }
        info
    }

    pub(super) fn has_ended(&self) -> bool {
        self.info.borrow().state.has_ended()
    }

    pub(super) async fn ended(&self) {
        // The sender is in `self`, so it cannot be gone.
        let _ = self.info.subscribe().wait_for(|info| info.state.has_ended()).await;
    }

    pub(super) fn live(&self) -> Option<Arc<Live>> {
        lock(&self.live).clone()
    }

    pub(super) fn mark_running(&self, unix_ns: u64) {
        self.info.send_modify(|info| (info.state, info.started_unix_ns) = (JobState::Running, Some(unix_ns)));
    }

    pub(super) fn mark_ended(&self, info: JobInfo) {
        self.info.send_replace(info);
        lock(&self.live).take();
    }
}

impl Live {
    pub(super) fn new(handle: Handle, own_settings: Option<Settings>, totals: Arc<Totals>) -> Arc<Self> {
        Arc::new(Self { handle, own_settings, totals, stopped_as: Mutex::default(), contribution: Mutex::default() })
    }

    pub(super) fn stop(&self, state: JobState) {
        lock(&self.stopped_as).get_or_insert(state);
        self.handle.cancel();
    }

    pub(super) fn stopped_as(&self) -> Option<JobState> {
        *lock(&self.stopped_as)
    }

    pub(super) fn continues_from(&self, tiers: Tiers) {
        lock(&self.contribution).tiers_at_start = tiers;
    }

    pub(super) fn wants_measuring(&self) -> bool {
        self.own_settings.is_some()
    }

    /// Measures the job until the result is dropped. Both can take a tenth of a second.
    ///
    /// A watcher that comes before the job's start must not change what the job itself asked for.
    pub(super) fn attach(self: &Arc<Self>, settings: &Settings) -> Result<Attached> {
        let profiler = self.handle.profiler();
        let mut attachment =
            profiler.attach(self.own_settings.as_ref().unwrap_or(settings)).map_err(Refusal::failed)?;
        if settings.probes == ProbeChoice::Ebpf {
            // This fails if the job runs under the fallback.
            attachment = profiler.attach(settings).map_err(Refusal::failed)?;
        }
        self.totals.attached(1);
        Ok(Attached { attachment, live: self.clone() })
    }

    /// Brings the metrics up to date with the job, and gives its measurement if anything measures it.
    pub(super) fn contribute(&self) -> Option<Measurement> {
        // Measuring under the lock keeps two threads from adding their readings in the wrong order.
        let mut contribution = lock(&self.contribution);
        let measurement = self.handle.profiler().snapshot();
        self.totals.update(&mut contribution, &self.handle.progress(), measurement.as_ref());
        measurement
    }
}

/// Keeps a job measured. What was measured reaches the metrics before the probes detach.
pub(super) struct Attached {
    attachment: Attachment,
    live: Arc<Live>,
}

impl Deref for Attached {
    type Target = Attachment;

    fn deref(&self) -> &Attachment {
        &self.attachment
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.live.totals.are_served() {
            self.live.contribute();
        }
        self.live.totals.attached(-1);
    }
}

/// The profiler's settings for a request's.
pub(super) fn settings(measure: &Measure) -> Result<Settings> {
    let rules = measure.rules.as_deref().map(Rules::parse).transpose();
    let rules = rules.map_err(|error| Refusal::invalid(format!("the rules: {error}")))?.unwrap_or_default();
    Ok(Settings { probes: measure.probes, rules, frequency_hz: measure.frequency_hz, max_overhead: None })
}
