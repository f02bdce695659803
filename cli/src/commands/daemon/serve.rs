//! `faultline daemon`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use faultline_mapping::CacheLimits;
use faultline_server::Config;

use super::SocketArgs;
use crate::values;

pub(super) const EXAMPLES: &str = "\
Examples:
  export FAULTLINE_SOCKET=$XDG_RUNTIME_DIR/faultline.sock
  faultline daemon --state-dir ~/.local/state/faultline &
  faultline replay --detach long.bin      prints the job's id
  faultline top                           watch it from any terminal

  faultline daemon --metrics 127.0.0.1:9464 --measure-all       feed the dashboards";

const CACHES: &str = "The caches of freed memory";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    socket: SocketArgs,

    /// Let this group's members connect too [default: only the daemon's user]
    #[arg(long)]
    group: Option<String>,

    /// Keep jobs' results here, so that they survive a restart
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Serve Prometheus metrics at http://ADDR/metrics, to anybody who can reach it
    #[arg(long, value_name = "ADDR", value_parser = values::listening_address)]
    metrics: Option<SocketAddr>,

    /// Measure every job as stat does, so that the account in the metrics covers them all
    #[arg(long, requires = "metrics")]
    measure_all: bool,

    /// How many jobs run at once [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = up_to(256))]
    jobs: Option<usize>,

    /// How many jobs may wait; more are refused
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = up_to(4096))]
    queue: usize,

    /// How many ended jobs are remembered for each user
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = up_to(100_000))]
    history: usize,

    /// The budget of all jobs and named memories [default: 7/8 of what is available, less the whale cache]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_memory: Option<u64>,

    /// The most that the whale cache keeps resident [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = CACHES)]
    whale_cache: Option<u64>,

    /// How long an unused block stays in it [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = CACHES)]
    whale_age: Option<Duration>,

    /// The most address space that the region cache keeps mapped [default: 8G]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = CACHES)]
    region_cache: Option<u64>,

    /// How long an unused block stays in it [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = CACHES)]
    region_age: Option<Duration>,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

impl Args {
    pub(super) fn run(self) -> Result<()> {
        let mut cache_limits = CacheLimits::default();
        cache_limits.whale_bytes = self.whale_cache.unwrap_or(cache_limits.whale_bytes);
        cache_limits.whale_age = self.whale_age.unwrap_or(cache_limits.whale_age);
        cache_limits.region_bytes = self.region_cache.unwrap_or(cache_limits.region_bytes);
        cache_limits.region_age = self.region_age.unwrap_or(cache_limits.region_age);
        let config = Config {
            socket: self.socket.path()?,
            group: self.group,
            state_dir: self.state_dir,
            metrics: self.metrics,
            measure_all: self.measure_all,
            max_running: self.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            max_queued: self.queue,
            max_history: self.history,
            max_memory: self.max_memory,
            cache_limits,
        };
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
        faultline_server::serve(config)
    }
}
