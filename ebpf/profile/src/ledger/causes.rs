//! The evidence for causes beyond faults and calls.

use faultline_account::{FileFaults, Measurement, Shootdowns};
use faultline_ebpf::records::{FL_FAULT_FILE, FL_FAULT_MAJOR};
use faultline_ebpf::{MappedObject, Need, Session};

use crate::calibration::shootdowns::{self, Cost};
use crate::reading::Reading;

const MOST_FILES: usize = 8;
/// Fewer shootdowns than this are not worth a calibration.
const LEAST_SHOOTDOWNS: u64 = 500;
/// What a shootdown may cost its receiver at most, where that has not been calibrated.
const DEAREST_SHOOTDOWN_NS: u64 = 20_000;

/// What a shootdown costs, if the threads that `total` sums up have had many.
pub(super) fn shootdown_cost(total: &Reading) -> Option<Cost> {
    (total.shootdowns_received >= LEAST_SHOOTDOWNS).then(shootdowns::cost).flatten()
}

/// The part of a thread's own time that shootdowns took, and how wrong that may be. Refilling the TLB is not in it.
pub(super) fn interrupted_ns(reading: &Reading, cost: Option<Cost>) -> (u64, u64) {
    let of = |each_ns: u64| (reading.shootdowns_in_own_code * each_ns).min(reading.own_ns);
    cost.map_or((0, of(DEAREST_SHOOTDOWN_NS)), |cost| (of(cost.receiver_ns), of(cost.receiver_ns) / 2))
}

pub(super) fn add(measurement: &mut Measurement, total: &Reading, session: &Session, cost: Option<Cost>) {
    let attached = |need| {
        let mut hooks = session.hooks().iter().filter(|hook| hook.need == need).peekable();
        hooks.peek().is_some() && hooks.all(|hook| hook.failure.is_none())
    };
    measurement.lock_waits = attached(Need::Locks).then_some(total.lock_waits);
    measurement.shootdowns = attached(Need::Shootdowns).then_some(Shootdowns {
        sent: total.shootdowns_sent,
        received: total.shootdowns_received,
        receiver_ns: cost.map(|cost| cost.receiver_ns),
        sender_ns: cost.map(|cost| cost.sender_ns),
    });
    // The rows are less what a hypervisor stole, and a file is not to have more than they.
    let most_ns =
        [FL_FAULT_FILE, FL_FAULT_MAJOR].map(|kind| total.kinds[kind as usize].ns).into_iter().max().unwrap_or(0);
    let files = session.file_faults(MOST_FILES).into_iter().map(|(object, file)| FileFaults {
        is_swap: object == MappedObject::Anonymous,
        path: if let MappedObject::File(path) = object { Some(path).filter(|path| !path.is_empty()) } else { None },
        faults: file.faults,
        major: file.major,
        in_order: file.in_order,
        read_bytes: file.read_bytes,
        ns: file.ns.min(most_ns),
        asleep_ns: file.asleep_ns,
        mapped_bytes: file.mapped_bytes,
    });
    measurement.files = files.collect();
}
