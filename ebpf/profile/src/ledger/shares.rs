//! Splits a thread's own time by its samples.

use std::collections::BTreeMap;

use faultline_account::{Account, Group, Row, sampling_margin};

use crate::stacks::{Method, TIER_PHASE, ThreadTally};

/// The samples behind one reading.
#[derive(Default)]
pub(super) struct Samples {
    user: BTreeMap<Row, u64>,
    kernel: u64,
}

impl Samples {
    pub(super) fn add(&mut self, tally: &ThreadTally) {
        // Tier work is timed, and is no part of the time to split.
        for (phase, count) in tally.phases.iter().filter(|(phase, _)| *phase != TIER_PHASE) {
            let row = Some(Row::named(phase)).filter(|row| row.group() == Group::User);
            *self.user.entry(row.unwrap_or(Row::UserOther)).or_default() += count;
        }
        self.kernel += tally.kernel.unwrap_or(0);
    }
}

/// How the samples were taken.
pub(super) struct Sampling<'a> {
    pub(super) method: Option<Method>,
    pub(super) period_ns: u64,
    pub(super) cost_ns: u64,
    /// Whether the probes have taken the kernel's time out already.
    pub(super) is_probed: bool,
    /// The user's own phases, which get a row even with no samples.
    pub(super) phases: &'a [String],
}

pub(super) struct Split {
    /// It adds up to the time that was split.
    pub(super) account: Account,
    /// Half the 95% interval of each sampled row.
    pub(super) errors: Vec<(Row, f64)>,
    /// The time less what sampling cost.
    pub(super) virtual_ns: u64,
}

impl Sampling<'_> {
    pub(super) fn sees_kernel(method: Option<Method>) -> bool {
        matches!(method, Some(Method::Perf | Method::Timer))
    }

    pub(super) fn split(&self, own_ns: u64, samples: &Samples) -> Split {
        if self.method.is_none() {
            // Without the probes it is not even known to be user time.
            let row = if self.is_probed { Row::UserOther } else { Row::Unexplained };
            return Split { account: [(row, own_ns)].into_iter().collect(), errors: Vec::new(), virtual_ns: own_ns };
        }
        let user: u64 = samples.user.values().sum();
        let sampling_ns = (user * self.cost_ns).min(own_ns / 2);
        let virtual_ns = own_ns - sampling_ns;

        let mut counts = samples.user.clone();
        let named = self.phases.iter().map(|phase| Row::named(phase)).filter(|row| row.group() == Group::User);
        for row in [Row::Parse, Row::Hash, Row::Access, Row::UserOther].into_iter().chain(named) {
            counts.entry(row).or_default();
        }
        if !self.is_probed {
            // A sampler that is blind in the kernel stays silent for as long as the thread is there.
            let silent = (own_ns / self.period_ns.max(1)).saturating_sub(user);
            counts.insert(Row::KernelOther, if Self::sees_kernel(self.method) { samples.kernel } else { silent });
        }
        let all: u64 = counts.values().sum();
        let share_ns = |count: u64| (u128::from(virtual_ns) * u128::from(count) / u128::from(all.max(1))) as u64;
        let mut account: Account = counts.iter().map(|(row, &count)| (row.clone(), share_ns(count))).collect();
        // Nothing but rounding, unless the thread was never sampled.
        account.add(Row::Unexplained, virtual_ns - account.total_ns());
        account.add(Row::Probe, sampling_ns);
        let errors =
            counts.into_iter().map(|(row, count)| (row, virtual_ns as f64 * sampling_margin(count, all))).collect();
        Split { account, errors, virtual_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBED: Sampling<'_> =
        Sampling { method: Some(Method::Perf), period_ns: 1000, cost_ns: 0, is_probed: true, phases: &[] };

    fn samples(phases: &[(&str, u64)], kernel: Option<u64>) -> Samples {
        let mut samples = Samples::default();
        samples
            .add(&ThreadTally { phases: phases.iter().map(|&(name, count)| (name.into(), count)).collect(), kernel });
        samples
    }

    fn rows<const N: usize>(split: &Split, keys: [&str; N]) -> [Option<u64>; N] {
        keys.map(|key| split.account.get(&Row::named(key)))
    }

    #[test]
    fn user_samples_split_user_time_and_pay_for_themselves() {
        let samples = samples(&[("parse", 25), ("jit", 75), ("tier", 500)], Some(900));
        let split = Sampling { cost_ns: 200, ..PROBED }.split(100_000, &samples);
        assert_eq!(rows(&split, ["parse", "jit", "hash", "probe"]), [20_000, 60_000, 0, 20_000].map(Some));
        assert_eq!((split.virtual_ns, split.account.total_ns()), (80_000, 100_000));
        assert_eq!(rows(&split, ["kernel_other", "tier"]), [None, None]);
    }

    #[test]
    fn the_fallback_gives_the_kernel_its_samples_or_the_silence() {
        let seeing = Sampling { is_probed: false, ..PROBED }.split(100_000, &samples(&[("hash", 10)], Some(30)));
        assert_eq!(rows(&seeing, ["hash", "kernel_other", "fault_guest"]), [Some(25_000), Some(75_000), None]);
        let blind = Sampling { is_probed: false, method: Some(Method::PerfUserOnly), ..PROBED };
        assert_eq!(rows(&blind.split(100_000, &samples(&[("hash", 10)], None)), ["hash"]), [Some(10_000)]);
    }

    #[test]
    fn time_that_no_sample_names_is_not_given_to_a_phase() {
        let unsampled = PROBED.split(700, &Samples::default());
        assert_eq!(rows(&unsampled, ["parse", "unexplained"]), [Some(0), Some(700)]);
        assert!(unsampled.errors.contains(&(Row::Parse, 700.0)));
        let no_sampler = Sampling { method: None, ..PROBED }.split(700, &Samples::default());
        assert_eq!(rows(&no_sampler, ["parse", "user_other"]), [None, Some(700)]);
    }

    #[test]
    fn margins_match_wilsons_interval() {
        // 50 of 100 gives 0.404 to 0.596, and 0 of 100 gives 0 to 0.037.
        assert!((sampling_margin(50, 100) - 0.096).abs() < 0.001 && (sampling_margin(0, 100) - 0.037).abs() < 0.001);
    }
}
