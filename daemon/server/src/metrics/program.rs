//! The metrics of one command or process, served by whoever measures it.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use faultline_account::{Bursts, Measurement, Residency, Resident, ResidentProcess, Row};
use faultline_host::lock;
use tokio::sync::oneshot;

use super::page::seconds;
use super::{Contribution, Counters, Metrics, Page, Totals, by, only};

/// What a program is like now.
#[derive(Clone, Debug, Default)]
pub struct ProgramGauges {
    /// Its memory, with its descendants'.
    pub footprint: Option<Residency>,
    /// The threads that worked in the last interval.
    pub working_threads: u64,
    /// Those that slept nearly throughout it.
    pub idle_threads: u64,
    /// Each cause that can be found, and the share that it has lately cost.
    pub findings: Vec<(String, f64)>,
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
    /// Without its threads.
    measurement: Measurement,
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
        let measurement = Measurement { threads: Vec::new(), ..measurement.clone() };
        *lock(&self.latest) = Latest { counters: self.totals.read(), gauges: Some(gauges), measurement };
    }
}

impl Metrics for Latest {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let Some(ProgramGauges { footprint, working_threads, idle_threads, ref findings }) = self.gauges else {
            return Ok(());
        };
        let threads = by("state", [("working", working_threads), ("idle", idle_threads)]);
        page.gauge("program_threads", "Threads that worked in the last second, or slept", threads)?;
        let [resident, huge] = [footprint.map(|now| now.resident_bytes), footprint.map(|now| now.huge_bytes)].map(only);
        page.gauge("program_resident_bytes", "The resident memory of the program and its children", resident)?;
        page.gauge("program_huge_bytes", "What of that is in huge pages", huge)?;
        let findings = findings.iter().map(|(cause, share)| (vec![("cause", cause.as_str())], *share)).collect();
        page.gauge(
            "finding_ratio",
            "The share that each cause has cost in the last minute, if it is a finding",
            findings,
        )?;
        self.measurement.resident.iter().try_for_each(|resident| processes(page, resident))?;
        self.measurement.bursts.iter().try_for_each(|bursts| cost(page, bursts))?;
        errors(page, &self.measurement)?;
        page.measured(&self.counters)
    }
}

/// A process's label is its rank, since ids and names would make new series without end.
fn processes(page: &mut Page<'_>, resident: &Resident) -> fmt::Result {
    let ranks: Vec<String> = (1..=resident.processes.len()).map(|rank| rank.to_string()).collect();
    let by_rank = |figure: fn(&ResidentProcess) -> u64| {
        by("rank", std::iter::zip(ranks.iter().map(String::as_str), resident.processes.iter().map(figure)))
    };
    page.gauge("program_processes", "The program's processes", only(Some(resident.process_count)))?;
    page.gauge("process_id", "The processes with the most anonymous memory", by_rank(|process| process.pid.into()))?;
    page.gauge("process_resident_bytes", "All that is resident in each", by_rank(|process| process.resident_bytes))?;
    page.gauge("process_anonymous_bytes", "What of that is anonymous", by_rank(|process| process.anonymous_bytes))
}

fn cost(page: &mut Page<'_>, bursts: &Bursts) -> fmt::Result {
    let limit = vec![(Vec::new(), bursts.max_overhead_percent / 100.0)];
    page.gauge("max_overhead_ratio", "The share of its time that measuring may cost a program", limit)?;
    page.counter("overhead_seconds", "The time that it has cost a busy one", seconds(only(Some(bursts.cost_ns))))?;
    let help = "The time with every hook on; for the rest, the split of the totals is an estimate";
    page.counter("hooked_seconds", help, seconds(only(Some(bursts.hooked_ns))))
}

fn errors(page: &mut Page<'_>, measurement: &Measurement) -> fmt::Result {
    let mut rows: BTreeMap<&str, (String, u64)> = BTreeMap::new();
    for (row, accuracy) in &measurement.accuracy {
        let key = if matches!(row, Row::Phase(_)) { Row::UserOther.key() } else { row.key() };
        rows.entry(key).or_insert_with(|| (accuracy.method.to_string(), 0)).1 += accuracy.error_ns;
    }
    let series = rows.iter().map(|(row, (method, ns))| (vec![("row", *row), ("method", method.as_str())], *ns as f64));
    page.gauge(
        "account_error_seconds",
        "How far each row may be off, and how it was found",
        seconds(series.collect()),
    )?;
    let counts = by("figure", measurement.estimates.iter().map(|(figure, error)| (figure.as_str(), *error)));
    page.gauge("estimate_error", "The counts that are estimates, and how far each may be off", counts)
}
