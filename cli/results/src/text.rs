//! Ratios as verdicts and reports write them.

/// A ratio, with a third decimal where it is close to 1.
pub fn factor(ratio: f64) -> String {
    let decimals = match ratio {
        ..1.1 => 3,
        ..10.0 => 2,
        _ => 1,
    };
    format!("{ratio:.decimals$}")
}

/// An interval.
pub fn span([low, high]: [f64; 2]) -> String {
    format!("{} to {}", factor(low), factor(high))
}

/// A fraction as a percentage.
pub fn percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.0005 { "under 0.1%".to_owned() } else { format!("{:.1}%", fraction * 100.0) }
}
