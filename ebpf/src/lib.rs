//! The eBPF probes and their loader.
