//! The order in which the arms run.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

/// An endless series of rounds, each holding every arm once, in balanced random order.
///
/// The rounds are the shuffled rows of Williams squares with the arms dealt to their symbols at random. So in every
/// turn of as many rounds as there are arms, each arm stands in each position once, and in every two turns it follows
/// each other arm twice.
pub fn rounds(arms: usize, seed: u64) -> impl Iterator<Item = Vec<usize>> {
    let mut random = StdRng::seed_from_u64(seed);
    // 0, 1, n − 1, 2, n − 2, …
    let first_row: Vec<usize> =
        (0..arms).map(|place| if place % 2 == 1 { place.div_ceil(2) } else { (arms - place / 2) % arms }).collect();
    std::iter::repeat_with(move || {
        let mut symbols: Vec<usize> = (0..arms).collect();
        symbols.shuffle(&mut random);
        let mut square: Vec<Vec<usize>> =
            (0..arms).map(|shift| first_row.iter().map(|cell| symbols[(cell + shift) % arms]).collect()).collect();
        let mut mirror: Vec<Vec<usize>> = square.iter().map(|row| row.iter().rev().copied().collect()).collect();
        square.shuffle(&mut random);
        mirror.shuffle(&mut random);
        square.into_iter().chain(mirror)
    })
    .flatten()
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    #[test]
    fn positions_and_neighbours_are_balanced() {
        for arms in 2..=7 {
            let rounds: Vec<_> = rounds(arms, 1).take(2 * arms).collect();
            for turn in rounds.chunks(arms) {
                let seats: HashSet<_> = turn.iter().flat_map(|round| round.iter().enumerate()).collect();
                assert_eq!(seats.len(), arms * arms);
            }
            let mut neighbours = HashMap::new();
            for pair in rounds.iter().flat_map(|round| round.windows(2)) {
                *neighbours.entry(pair).or_insert(0) += 1;
            }
            assert_eq!(neighbours.len(), arms * (arms - 1));
            assert!(neighbours.values().all(|&times| times == 2));
        }
    }

    #[test]
    fn the_seed_decides_the_order() {
        let order = |seed| rounds(2, seed).take(40).collect::<Vec<_>>();
        assert_eq!(order(1), order(1));
        assert_ne!(order(1), order(2));
    }
}
