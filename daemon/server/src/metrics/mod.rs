//! Read-only Prometheus metrics, of the daemon or of one program.
//!
//! Every label's values come from a fixed list. A counter exists from zero if it can be measured, and else is absent.

mod page;
mod program;
mod totals;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
pub(crate) use page::{Page, by, only};
pub use program::{ProgramGauges, ProgramMetrics};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
pub(crate) use totals::{Contribution, Counter, Counters, Totals};

use crate::daemon::connections::{PATIENCE, accepted, http};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Past this many connections the oldest is closed, so that idle ones cannot keep a scrape out.
const MOST_SCRAPERS: usize = 64;
/// The pages that may be in the making. Each takes a thread.
const MOST_AT_ONCE: usize = 4;

/// What one scrape shows.
pub(crate) trait Metrics: fmt::Debug + Send + Sync + 'static {
    fn write(&self, page: &mut Page<'_>) -> fmt::Result;
}

#[derive(Debug)]
struct Collected<M>(M);

impl<M: Metrics> Collector for Collected<M> {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        page.gauge("build_info", "faultline's release", by("version", [(env!("CARGO_PKG_VERSION"), 1)]))?;
        self.0.write(&mut page)
    }
}

/// Answers `GET /metrics` with what `collect` gives, which may block.
pub(crate) async fn serve<M: Metrics>(listener: TcpListener, collect: impl Fn() -> M + Clone + Send + Sync + 'static) {
    let turns = Arc::new(tokio::sync::Semaphore::new(MOST_AT_ONCE));
    let scrape = move || async move {
        let turn = turns.acquire_owned().await;
        match tokio::task::spawn_blocking(move || (render(collect()), turn)).await {
            Ok((Ok(page), _)) => ([(CONTENT_TYPE, TEXT_FORMAT)], page).into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    let router = Router::new().route("/metrics", get(scrape));
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MOST_SCRAPERS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        let service = TowerToHyperService::new(router.clone());
        let connection = http().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        open.push_back(tokio::spawn(async { _ = tokio::time::timeout(2 * PATIENCE, connection).await }));
    }
}

fn render(metrics: impl Metrics) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::with_prefix("faultline"), String::new());
    registry.register_collector(Box::new(Collected(metrics)));
    text::encode(&mut page, &registry).map(|()| classic(&page))
}

/// The library writes OpenMetrics, where a counter is declared without its `_total`. Prometheus's own text format,
/// which promtool and every scraper read, declares it with.
fn classic(page: &str) -> String {
    let counters = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(page.to_owned(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total ")))
}
