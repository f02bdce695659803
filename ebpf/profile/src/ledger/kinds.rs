//! The kinds of fault: as the probes counted them, or as far as totals let them be estimated.

use faultline_account::{Basis, FaultKind, Faults, KindDetail};
use faultline_ebpf::Probes;
use faultline_ebpf::records as raw;

use crate::reading::Reading;

const _: () = assert!(FaultKind::ALL.len() == raw::FL_FAULT_KINDS as usize);

pub(super) fn add_probed(faults: &mut Faults, total: &Reading) {
    let sees_repeats = Probes::if_loaded().is_some_and(Probes::sees_repeats);
    for (kind, found) in std::iter::zip(FaultKind::ALL, total.kinds) {
        let (count, basis) = match kind {
            FaultKind::FirstTouch | FaultKind::Repeat if !sees_repeats => continue,
            FaultKind::FirstTouch | FaultKind::Repeat => (found.count, Basis::Inferred),
            FaultKind::ZeroPage | FaultKind::AfterRead if !cfg!(target_arch = "x86_64") => continue,
            // The kernel's count also has those that a call populated.
            FaultKind::Major => (total.major_faults, Basis::Counted),
            _ => (found.count, Basis::Counted),
        };
        faults.set_kind(kind, count, KindDetail { ns: Some(found.ns), basis });
    }
    let [first, repeated] =
        [raw::FL_FAULT_FIRST_TOUCH, raw::FL_FAULT_REPEAT].map(|kind| bytes(total.kinds[kind as usize].pages));
    faults.anonymous_bytes = Some(first + repeated);
    faults.repeat_bytes = sees_repeats.then_some(repeated);
}

pub(super) fn add_estimated(faults: &mut Faults, total: &Reading) {
    faults.set_kind(FaultKind::Major, total.major_faults, KindDetail { ns: None, basis: Basis::Counted });
    if let Some(repeats) = total.estimated_repeats {
        faults.set_kind(FaultKind::Repeat, repeats, KindDetail { ns: None, basis: Basis::Estimated });
        faults.anonymous_bytes = Some(bytes(total.rusage_faults.saturating_sub(total.major_faults)));
        faults.repeat_bytes = Some(bytes(repeats));
    }
}

fn bytes(pages: u64) -> u64 {
    pages * faultline_host::page_size() as u64
}
