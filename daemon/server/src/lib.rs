//! The daemon: its queue, API, client and metrics.
