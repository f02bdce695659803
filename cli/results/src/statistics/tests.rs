//! Seeded simulations of whole comparisons, stopping rule included. `--nocapture` prints the rates.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Ratio, Stop, every_look, is_tight, median, one_look, ranking, rounds};

const TRIALS: u64 = 1000;

/// A machine's noise, all in logarithms of the time.
#[derive(Clone, Copy, Default)]
struct Noise {
    /// Deviation of each run; the last arm's is multiplied by 1 + `uneven`.
    jitter: f64,
    uneven: f64,
    /// Added with every run, as when a machine heats up.
    drift: f64,
    /// Deviation of each step of a random walk.
    wander: f64,
    /// The share of runs that take 1.5 to 8 times as long.
    outliers: f64,
    /// The chance, at each run, that a neighbour who costs 40% comes or goes.
    neighbour: f64,
    /// What going first in a round costs.
    first: f64,
}

fn steady() -> Noise {
    Noise { jitter: 0.03, ..Noise::default() }
}

fn rough() -> Noise {
    Noise { drift: 0.004, wander: 0.01, outliers: 0.05, ..steady() }
}

fn hostile() -> Noise {
    Noise { outliers: 0.15, neighbour: 0.1, first: 0.05, ..rough() }
}

#[derive(Clone, Copy)]
struct Budget {
    runs: usize,
    seconds: f64,
}

const USUAL: Budget = Budget { runs: 40, seconds: f64::INFINITY };

fn normal(random: &mut SmallRng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

/// Compares arms that truly take `seconds`, and gives their times and why the rounds ended.
fn simulate(seconds: &[f64], noise: Noise, budget: Budget, seed: u64) -> (Vec<Vec<f64>>, Stop) {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut times = vec![Vec::new(); seconds.len()];
    let (mut level, mut crowded, mut spent) = (0.0, false, 0.0);
    for round in rounds(seconds.len(), seed).take(budget.runs) {
        if spent > budget.seconds {
            return (times, Stop::Time);
        }
        if is_tight(&times, 0.02) {
            return (times, Stop::Tight);
        }
        for (position, arm) in round.into_iter().enumerate() {
            level += noise.drift + noise.wander * normal(&mut random);
            crowded ^= random.random_bool(noise.neighbour);
            let jitter = noise.jitter * if arm + 1 == seconds.len() { 1.0 + noise.uneven } else { 1.0 };
            let mut time = seconds[arm] * (level + jitter * normal(&mut random)).exp();
            time *= if position == 0 { noise.first.exp() } else { 1.0 };
            time *= if crowded { 1.4 } else { 1.0 };
            time *= if random.random_bool(noise.outliers) { random.random_range(1.5..8.0) } else { 1.0 };
            spent += time;
            times[arm].push(time);
        }
    }
    (times, Stop::Runs)
}

/// The share of comparisons of two arms, the first `truth` times as slow, whose result passes `check`.
fn rate(truth: f64, noise: Noise, budget: Budget, check: impl Fn(Ratio) -> bool) -> f64 {
    let passes = (0..TRIALS).filter(|&seed| {
        let (times, stop) = simulate(&[truth, 1.0], noise, budget, seed);
        check(Ratio::paired(&times[0], &times[1], 2, stop).unwrap())
    });
    passes.count() as f64 / TRIALS as f64
}

#[test]
fn intervals_cover_the_truth_however_the_rounds_end() {
    let uneven = Noise { uneven: 4.0, ..steady() };
    let budgets =
        [("40 runs", USUAL), ("5 runs", Budget { runs: 5, ..USUAL }), ("25 s", Budget { seconds: 25.0, ..USUAL })];
    for (name, noise) in [("steady", steady()), ("uneven", uneven), ("rough", rough()), ("hostile", hostile())] {
        for (limit, budget) in budgets {
            for truth in [1.0, 1.3] {
                let covers = |found: Ratio| found.interval.is_none_or(|[low, high]| (low..=high).contains(&truth));
                let coverage = rate(truth, noise, budget, covers);
                println!("coverage {coverage:.3}: {name} noise, {limit}, true ratio {truth}");
                assert!(coverage >= 0.95);
            }
        }
    }
}

#[test]
fn real_differences_are_found() {
    for (name, noise, truth, runs) in [
        ("steady", steady(), 1.03, 40),
        ("steady", steady(), 1.5, 3),
        ("rough", rough(), 1.05, 40),
        ("rough", rough(), 2.0, 10),
        ("hostile", hostile(), 1.5, 40),
    ] {
        let power = rate(truth, noise, Budget { runs, ..USUAL }, |found| found.is_above_one());
        println!("power {power:.3}: {name} noise, {runs} runs, true ratio {truth}");
        assert!(power >= 0.85);
    }
}

/// Shows that the simulation can tell a valid interval from one that is not.
#[test]
fn peeking_breaks_a_t_interval_but_not_the_sequence() {
    let ever_wrong = |stop| {
        let wrong = (0..300).filter(|&seed| {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut arm = || -> Vec<f64> { (0..60).map(|_| (0.1 * normal(&mut random)).exp()).collect() };
            let (one, other) = (arm(), arm());
            (2..=60).any(|rounds| {
                let found = Ratio::paired(&one[..rounds], &other[..rounds], 2, stop).unwrap();
                found.interval.is_some_and(|[low, high]| low > 1.0 || high < 1.0)
            })
        });
        wrong.count() as f64 / 300.0
    };
    assert!(ever_wrong(Stop::Runs) > 0.15);
    assert!(ever_wrong(Stop::Interrupted) < 0.05);
}

#[test]
fn many_equal_arms_seldom_show_any_difference() {
    let wrong = (0..200).filter(|&seed| {
        let (times, stop) = simulate(&[1.0; 5], rough(), Budget { runs: 20, ..USUAL }, seed);
        let differs = |one: &Vec<f64>, other: &Vec<f64>| Ratio::paired(one, other, 5, stop).unwrap().is_above_one();
        times.iter().any(|one| times.iter().any(|other| differs(one, other)))
    });
    assert!(wrong.count() <= 10);
}

#[test]
fn a_clear_difference_stops_early_and_ranks_first() {
    let (times, stop) = simulate(&[2.0, 1.0, 3.0], steady(), USUAL, 1);
    assert_eq!(stop, Stop::Tight);
    assert!(times[0].len() <= 12);
    assert_eq!(ranking(&times), [1, 0, 2]);
    assert!(!is_tight(&times, 0.0));
}

#[test]
fn multipliers_match_tables_and_their_definition() {
    assert!((one_look(10, 0.05).unwrap() - 2.262).abs() < 1e-3);
    let (samples, prior) = (10.0, super::PRIOR_PRECISION);
    let spread = every_look(10, 0.025).unwrap().powi(2) / (samples - 1.0);
    let shrinkage = prior / (samples + prior);
    let bayes_factor = shrinkage.sqrt() * ((1.0 + spread) / (1.0 + spread * shrinkage)).powf(samples / 2.0);
    assert!((bayes_factor - 40.0).abs() < 1e-6);
}

#[test]
fn too_few_rounds_bound_nothing() {
    assert_eq!(Ratio::paired(&[], &[], 2, Stop::Runs), None);
    assert_eq!(Ratio::paired(&[20.0], &[10.0], 2, Stop::Runs).unwrap().interval, None);
    assert_eq!(Ratio::paired(&[20.0, 21.0], &[10.0, 10.0], 2, Stop::Interrupted).unwrap().interval, None);
    assert_eq!((median([]), median([3, 1, 2]), median([1, 9, 3, 5])), (None, Some(2), Some(4)));
}
