//! `stat --metrics`: keeps a program's metrics up to date while it runs.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faultline_account::Measurement;
use faultline_report::account::Work;
use faultline_server::{ProgramGauges, ProgramMetrics};

use crate::output;
use crate::target::Session;

const REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Serving {
    metrics: ProgramMetrics,
    earlier: Measurement,
    due: Instant,
}

impl Serving {
    /// Call this before the program starts, so that an address in use costs no run.
    pub(super) fn start(address: SocketAddr) -> Result<Self> {
        let metrics = ProgramMetrics::serve(address).with_context(|| format!("cannot serve metrics on {address}"))?;
        let warning = if address.ip().is_loopback() { "" } else { ", for anybody who can reach that" };
        output::remark(format_args!("metrics are at http://{}/metrics{warning}", metrics.address()));
        Ok(Self { metrics, earlier: Measurement::default(), due: Instant::now() })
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
        self.metrics
            .show(&measurement, ProgramGauges { footprint: session.footprint(), working_threads, idle_threads });
        self.earlier = measurement;
    }
}
