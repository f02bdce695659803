//! The eBPF probes and their loader.
//!
//! The probes (`probes/`, in C) time each fault, system call and spell off the CPU of the threads that are enrolled
//! in a [`Session`], and add them up in arrays that this crate maps. They are loaded once in a process. Their
//! tracepoints, which cost every process on the host a little, are attached only while a session is open, and under a
//! [`Budget`] the frequent ones only in [`Bursts`].
//!
//! Nothing is pinned: when the process ends, however it does, the kernel removes everything.

mod bursts;
mod error;
mod fault_events;
mod hooks;
mod load;
mod mappings;
mod pacer;
mod perf_event;
mod python;
mod ranges;
mod reader;
mod refusal;
mod session;
mod shared;
mod sites;

/// The records that the probes write, generated from `probes/shared.h`.
#[allow(missing_docs, non_camel_case_types, non_upper_case_globals)]
pub mod records {
    include!(concat!(env!("OUT_DIR"), "/records.rs"));
}

pub use bursts::{Budget, BurstTotals, Bursts};
pub use error::ProbeError;
pub use fault_events::FaultEvents;
pub use hooks::{HookStatus, Need};
pub use load::{Probes, tick_ns};
pub use mappings::{MappedObject, MappingFaults};
pub use perf_event::open_perf_event;
pub use python::{PythonReader, PythonRecord};
pub use ranges::RangeTable;
pub use reader::Reader;
pub use session::{Session, SessionSettings, Slot, Start};
pub use sites::SiteReader;
