//! A collector's time, by its functions in Go and V8, and by its threads in the JVM.

use faultline_account::rules::COLLECTOR_PHASE;
use faultline_account::{Blame, Group, Row};

use crate::{Cause, Evidence, Finding};

/// A program that allocates collects too, so it takes more than other causes to be a finding.
const LEAST_SHARE: f64 = 0.15;
/// How the names of HotSpot's collector threads begin. The serial collector runs on the last.
const JVM_THREADS: [&str; 9] =
    ["GC Thread", "G1 ", "ParGC", "Shenandoah", "ZWorker", "ZDriver", "XWorker", "XDriver", "VM Thread"];

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let threads = evidence.measurement.threads.iter();
    let collectors = threads.filter(|thread| JVM_THREADS.iter().any(|start| thread.name.starts_with(start)));
    let jvm_ns: u64 = collectors.map(|thread| thread.account.group_ns(Group::User)).sum();
    let sampled_ns = evidence.row_ns(&[Row::named(COLLECTOR_PHASE)]);
    let ns = jvm_ns.max(sampled_ns);
    let cost = evidence.cost(ns).filter(|_| evidence.share(ns) >= LEAST_SHARE)?;
    let (whose, cure) = match evidence.culprits(Blame::Collector).next().map(|culprit| &*culprit.frame.function) {
        _ if jvm_ns > sampled_ns => ("The JVM's", "Allocate less, or give it a larger young generation with -Xmn."),
        Some(function) if function.starts_with("runtime.") => {
            ("Go's", "Allocate less, or raise GOGC, with a GOMEMLIMIT to bound the heap.")
        }
        Some(function) if function.starts_with("v8::") => {
            ("V8's", "Allocate less, or give it a larger young generation with --min-semi-space-size.")
        }
        _ => ("The", "Allocate less, or give it a larger heap."),
    };
    Some(cost.finding(Cause::GarbageCollection, format!("{whose} garbage collector takes about {cost}."), cure, None))
}
