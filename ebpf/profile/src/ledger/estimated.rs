//! Says which figures of a measurement in bursts are estimates, and widens their errors.

use faultline_account::{Basis, FaultKind, FileFaults, Group, Measurement, Method};

use crate::gaps::Estimate;
use crate::reading::Reading;

pub(super) fn mark(measurement: &mut Measurement, estimate: &Estimate, total: &Reading) {
    if total.gaps.cpu_ns == 0 {
        return;
    }
    let Measurement { account, accuracy, faults, .. } = measurement;
    let user_share = |ns: u64| estimate.user_error_ns as f64 * ns as f64 / account.group_ns(Group::User).max(1) as f64;
    for (row, accuracy) in accuracy {
        let of_user_time = || account.get(row).filter(|_| row.group() == Group::User).map(|ns| user_share(ns) as u64);
        if let Some(error_ns) = estimate.row_errors.get(row).copied().or_else(of_user_time) {
            accuracy.error_ns += error_ns;
            accuracy.method = Method::Estimated;
        }
    }
    if total.gaps.faults > 0 {
        faults.untimed = faults.untimed.map(|untimed| (untimed + total.gaps.faults).min(total.faults.iter().sum()));
        let by_hooks = faults.kinds.iter_mut().filter(|(kind, _)| **kind != FaultKind::Major);
        by_hooks.for_each(|(_, detail)| detail.basis = Basis::Estimated);
    }
    let scale = |all: u64, unseen: u64| all as f64 / all.saturating_sub(unseen).max(1) as f64;
    let on_files = |reading: &Reading| reading.kinds[FaultKind::File as usize].count;
    let (by_faults, by_major) =
        (scale(on_files(total), on_files(&estimate.counts)), scale(total.major_faults, total.gaps.major_faults));
    for FileFaults { faults, in_order, ns, major, read_bytes, asleep_ns, is_swap, .. } in &mut measurement.files {
        let by_faults = if *is_swap { by_major } else { by_faults };
        [faults, in_order, ns].into_iter().for_each(|figure| *figure = (*figure as f64 * by_faults) as u64);
        [major, read_bytes, asleep_ns].into_iter().for_each(|figure| *figure = (*figure as f64 * by_major) as u64);
    }
    let longest_share = measurement.virtual_ns.map_or(0.0, user_share);
    measurement.virtual_error_ns = measurement.virtual_error_ns.map(|ns| ns + longest_share as u64);
    measurement.estimates = estimate.count_errors.clone();
}
