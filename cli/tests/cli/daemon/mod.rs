//! The daemon, its API and its metrics.

mod api;
mod attaching;
mod caches;
mod dashboards;
mod failures;
pub(crate) mod harness;
mod jobs;
mod lifecycle;
mod load;
mod memories;
mod users;
