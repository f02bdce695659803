//! The daemon's life: start, serve, shut down.
//!
//! One thread answers every request and never blocks. Each job and each live stream has a thread of its own, and
//! whatever else may wait for a disk or a lock goes to tokio's blocking pool.

mod caller;
pub(crate) mod connections;
mod entry;
mod history;
mod listener;
mod memories;
mod metrics;
mod queue;
mod refusal;
mod routes;
mod status;
mod streams;
mod work;

use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faultline_job::Resources;
use faultline_mapping::{Budget, CacheLimits, Caches};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::connections::Connections;
use self::history::History;
use self::memories::Memories;
use self::queue::Queue;
use self::streams::Streams;
use crate::metrics::Totals;

/// How long a shutdown waits for jobs to stop, and then for clients to take their last answers.
const JOB_GRACE: Duration = Duration::from_secs(20);
const CLIENT_GRACE: Duration = Duration::from_secs(2);

/// How a daemon is set up.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where it listens.
    pub socket: PathBuf,
    /// The name or number of a group whose members may connect too.
    pub group: Option<String>,
    /// Where jobs' results are kept across restarts.
    pub state_dir: Option<PathBuf>,
    /// Where Prometheus metrics are served.
    pub metrics: Option<SocketAddr>,
    /// Measure every job, so that the metrics' account covers them all.
    pub measure_all: bool,
    /// The most jobs that run at once.
    pub max_running: usize,
    /// The most jobs that wait.
    pub max_queued: usize,
    /// The most ended jobs that are remembered for each user.
    pub max_history: usize,
    /// The budget of all jobs and named memories. The default fits the machine, with room for the whale cache.
    pub max_memory: Option<u64>,
    /// How much the caches keep, and for how long.
    pub cache_limits: CacheLimits,
}

/// What the routes share.
struct Daemon {
    config: Config,
    started: Instant,
    caches: Caches,
    budget: Budget,
    resources: Resources,
    queue: Arc<Queue>,
    memories: Arc<Memories>,
    streams: Arc<Streams>,
    connections: Arc<Connections>,
    totals: Arc<Totals>,
    metrics_address: Option<SocketAddr>,
}

/// Runs a daemon on this thread until SIGTERM or SIGINT.
pub fn serve(config: Config) -> Result<()> {
    if let Err(error) = faultline_host::raise_descriptor_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // Tokio panics if it cannot start its first blocking thread, so that is tried here. The caches' ageing keeps one.
    _ = faultline_host::thread::spawn("trial", || ()).context("cannot start the daemon")?.join();
    // A request that waits for a named memory holds a blocking thread, so there is one for every connection.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2 * connections::IN_ALL)
        .build()
        .context("cannot start the daemon")?;
    let result = runtime.block_on(run(config));
    runtime.shutdown_background();
    result
}

async fn run(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let scrapers = match config.metrics {
        Some(address) => {
            Some(TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?)
        }
        None => None,
    };
    let socket = config.socket.display().to_string();
    let (listener, socket_file) = listener::listen(&config.socket, config.group.as_deref())
        .with_context(|| format!("cannot listen on {socket}"))?;
    let daemon = Arc::new(Daemon::new(config, scrapers.as_ref().map(TcpListener::local_addr).transpose()?)?);

    let router = routes::router(daemon.clone());
    let accepting = tokio::spawn(daemon.connections.clone().accept(UnixListener::from_std(listener)?, router));
    tokio::spawn(age_caches(daemon.caches.clone()));
    if let Some((scrapers, address)) = scrapers.zip(daemon.metrics_address) {
        metrics::start_counters(&daemon.totals);
        let scraped = daemon.clone();
        tokio::spawn(crate::metrics::serve(scrapers, move || metrics::Scrape::of(&scraped)));
        tracing::info!("metrics are at http://{address}/metrics");
        if !address.ip().is_loopback() {
            tracing::warn!("anybody who can reach {address} can read the metrics");
        }
    }
    tracing::info!("listening on {socket}");
    tell_service_manager("READY=1");

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    if timeout(JOB_GRACE, daemon.queue.close()).await.is_err() {
        tracing::warn!("some jobs did not stop in {JOB_GRACE:?}; a restart will list them as interrupted");
    }
    drop(socket_file);
    accepting.abort();
    let _ = timeout(CLIENT_GRACE, daemon.connections.close()).await;
    if let lost @ 1.. = daemon.memories.count() {
        tracing::warn!("named memories end with the daemon: {lost} dropped");
    }
    Ok(())
}

impl Daemon {
    fn new(config: Config, metrics_address: Option<SocketAddr>) -> Result<Self> {
        let open = |dir: &PathBuf| {
            History::open(dir).with_context(|| format!("cannot use the state directory {}", dir.display()))
        };
        let state = config.state_dir.as_ref().map(open).transpose()?;
        let limit = config.max_memory.unwrap_or_else(|| {
            let available = faultline_mapping::default_memory_limit();
            available - config.cache_limits.whale_bytes.min(available / 2)
        });
        let (caches, budget) = (Caches::new(config.cache_limits), Budget::new("the daemon's --max-memory", limit));
        let totals = Arc::new(Totals::new(metrics_address.is_some()));
        Ok(Self {
            started: Instant::now(),
            resources: Resources { caches: Some(caches.clone()), budget: Some(budget.clone()) },
            queue: Queue::new(&config, state, totals.clone()),
            memories: Arc::default(),
            streams: Arc::default(),
            connections: Arc::default(),
            config,
            caches,
            budget,
            totals,
            metrics_address,
        })
    }
}

/// Lets an idle daemon shrink back. Returning pages takes time, so it is not done on the thread that answers.
async fn age_caches(caches: Caches) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let caches = caches.clone();
        let _ = tokio::task::spawn_blocking(move || caches.tick()).await;
    }
}

/// systemd's readiness protocol: one datagram to the socket that it names.
fn tell_service_manager(news: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(abstract_name) => net::SocketAddr::from_abstract_name(abstract_name),
        None => net::SocketAddr::from_pathname(&name),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(news.as_bytes(), &address)) {
        tracing::warn!("cannot tell the service manager {news}: {error}");
    }
}
