//! `stat --metrics`: keeps a program's metrics up to date while it runs.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faultline_account::Measurement;
use faultline_findings::{Cause, Evidence, diagnose};
use faultline_report::account::Work;
use faultline_server::{ProgramGauges, ProgramMetrics};

use crate::output;
use crate::target::Session;

const REFRESH: Duration = Duration::from_secs(1);
const FINDINGS_STEP_NS: u64 = 30_000_000_000;

pub(super) struct Serving {
    metrics: ProgramMetrics,
    earlier: Measurement,
    /// The last two of the measurements that are kept every half minute. Findings are of the time since the older.
    marks: [Measurement; 2],
    due: Instant,
}

impl Serving {
    /// Call this before the program starts, so that an address in use costs no run.
    pub(super) fn start(address: SocketAddr) -> Result<Self> {
        let metrics = ProgramMetrics::serve(address).with_context(|| format!("cannot serve metrics on {address}"))?;
        let warning = if address.ip().is_loopback() { "" } else { ", for anybody who can reach that" };
        output::remark(format_args!("metrics are at http://{}/metrics{warning}", metrics.address()));
        Ok(Self { metrics, earlier: Measurement::default(), marks: Default::default(), due: Instant::now() })
    }

    /// Takes a new reading, if one is due.
    pub(super) fn refresh(&mut self, session: &mut Session) {
        if Instant::now() < self.due {
            return;
        }
        // A command has no account until its exec.
        let Some(measurement) = session.reading().measurement.filter(|so_far| !so_far.threads.is_empty()) else {
            return;
        };
        self.due = Instant::now() + REFRESH;
        let interval = measurement.since(&self.earlier);
        let (working, idle) = Work::of(&interval).threads();
        let (working_threads, idle_threads) = (working.len() as u64, idle.len() as u64);
        if measurement.span_ns - self.marks[1].span_ns >= FINDINGS_STEP_NS {
            self.marks = [std::mem::take(&mut self.marks[1]), measurement.clone()];
        }
        let findings = shares_of_causes(&measurement.since(&self.marks[0]));
        let gauges = ProgramGauges { footprint: session.footprint(), working_threads, idle_threads, findings };
        self.metrics.show(&measurement, gauges);
        self.earlier = measurement;
    }
}

/// Every cause by its name in JSON, with the share of its finding, or zero.
fn shares_of_causes(measurement: &Measurement) -> Vec<(String, f64)> {
    let findings = diagnose(&Evidence::of(measurement)).findings;
    let share =
        |cause| findings.iter().filter(|finding| finding.cause == cause).fold(0.0, |sum, finding| sum + finding.share);
    let named = |cause| Some((serde_json::to_value(cause).ok()?.as_str()?.to_owned(), share(cause)));
    Cause::ALL.into_iter().filter_map(named).collect()
}
