//! Which of the cures that gain to put to the test.

/// A cure ties with the fastest if it is at most this much slower. One that saves a third of the memory may lag twice that.
const TIE: f64 = 0.05;
/// It must also keep this share of the fastest one's gain.
const KEPT_GAIN: f64 = 0.75;
/// Peaks that differ by less than a fifth and this much are the same size.
const SAME_SIZE_BYTES: u64 = 4 << 20;

/// How a finalist did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    /// Its place among the trials.
    pub(super) trial: usize,
    pub(super) ratio: f64,
    pub(super) peak_bytes: u64,
    pub(super) complexity: usize,
}

/// Those that tie for the lead, with the one to choose first: the simplest of the smallest.
pub(super) fn leaders(finalists: &[Standing]) -> Vec<Standing> {
    let gainers = finalists.iter();
    let Some(fastest) = gainers.clone().max_by(|one, other| one.ratio.total_cmp(&other.ratio)) else {
        return Vec::new();
    };
    let ties = |standing: &&Standing| {
        let allowed = if standing.peak_bytes * 3 < fastest.peak_bytes * 2 { 2.0 * TIE } else { TIE };
        fastest.ratio / standing.ratio <= 1.0 + allowed && standing.ratio.ln() >= KEPT_GAIN * fastest.ratio.ln()
    };
    let mut leaders: Vec<Standing> = gainers.filter(ties).copied().collect();
    let smallest = leaders.iter().map(|standing| standing.peak_bytes).min().unwrap_or(0);
    let is_larger = |standing: &Standing| standing.peak_bytes > smallest + smallest / 5 + SAME_SIZE_BYTES;
    leaders.sort_by_key(|standing| (is_larger(standing), standing.complexity, standing.peak_bytes));
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice among finalists, each a ratio, a peak in MiB and a complexity.
    fn chosen(finalists: &[(f64, u64, usize)]) -> Option<usize> {
        let standing =
            |(trial, &(ratio, mib, complexity))| Standing { trial, ratio, peak_bytes: mib << 20, complexity };
        leaders(&finalists.iter().enumerate().map(standing).collect::<Vec<_>>()).first().map(|leader| leader.trial)
    }

    #[test]
    fn a_tie_goes_to_the_simplest_of_the_smallest() {
        assert_eq!(chosen(&[(2.4, 100, 3), (2.0, 100, 1)]), Some(0));
        assert_eq!(chosen(&[(2.4, 100, 3), (2.32, 110, 1)]), Some(1));
        assert_eq!(chosen(&[(2.4, 900, 1), (2.25, 100, 6)]), Some(1));
        assert_eq!(chosen(&[(1.07, 100, 3), (1.03, 100, 1)]), Some(0));
    }
}
