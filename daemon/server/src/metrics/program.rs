//! The metrics of one command or process, served by whoever measures it.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use faultline_account::Measurement;
use faultline_host::lock;
use faultline_job::Footprint;
use tokio::sync::oneshot;

use super::{Contribution, Counters, Metrics, Page, Totals, by, only};

/// What a program is like now.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramGauges {
    /// Its memory, with its descendants'.
    pub footprint: Option<Footprint>,
    /// The threads that worked in the last interval.
    pub working_threads: u64,
    /// Those that slept nearly throughout it.
    pub idle_threads: u64,
}

/// Serves the latest that it was shown, from a thread of its own, until it is dropped.
pub struct ProgramMetrics {
    totals: Totals,
    contribution: Contribution,
    latest: Arc<Mutex<Latest>>,
    address: SocketAddr,
    _serving: oneshot::Sender<()>,
}

#[derive(Clone, Debug, Default)]
struct Latest {
    counters: Counters,
    gauges: Option<ProgramGauges>,
}

impl ProgramMetrics {
    /// Starts to answer at `address`.
    pub fn serve(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let (latest, (serving, dropped)) = (Arc::<Mutex<Latest>>::default(), oneshot::channel());
        let shown = latest.clone();
        runtime.spawn(super::serve(listener, move || lock(&shown).clone()));
        faultline_host::thread::spawn("metrics", move || runtime.block_on(dropped))?;
        Ok(Self {
            totals: Totals::new(true),
            contribution: Contribution::default(),
            latest,
            address,
            _serving: serving,
        })
    }

    /// Where it answers, with the port that was chosen for a 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Replaces what is served by the `measurement` so far.
    pub fn show(&mut self, measurement: &Measurement, gauges: ProgramGauges) {
        self.totals.update_measured(&mut self.contribution, measurement);
        *lock(&self.latest) = Latest { counters: self.totals.read(), gauges: Some(gauges) };
    }
}

impl Metrics for Latest {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Some(ProgramGauges { footprint, working_threads, idle_threads }) = self.gauges else { return Ok(()) };
        let threads = by("state", [("working", working_threads), ("idle", idle_threads)]);
        page.gauge("program_threads", "Threads that worked in the last second, or slept", threads)?;
        let [resident, huge] = [footprint.map(|now| now.resident_bytes), footprint.map(|now| now.huge_bytes)].map(only);
        page.gauge("program_resident_bytes", "The resident memory of the program and its children", resident)?;
        page.gauge("program_huge_bytes", "What of that is in huge pages", huge)?;
        page.measured(&self.counters)
    }
}
