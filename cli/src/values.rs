//! Parsers for the values that several commands take.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

pub(crate) use faultline_job::flags::{duration, size};

/// A count: `1000`, `1_000`, `30M`, `4.2G`. Every suffix is a power of 1000.
pub(crate) fn count(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_decimal()
        .with_byte_suffix(parse_size::ByteSuffix::Deny)
        .parse_size(text)
        .map_err(|error| format!("{error}; write a number like 1000, 30M or 4.2G"))
}

/// A percentage of zero or more, with or without its sign.
pub(crate) fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|percent| (0.0..f64::INFINITY).contains(percent)).ok_or("write a percentage like 5 or 2.5")
}

/// A guest address: hexadecimal after `0x`, else decimal.
pub(crate) fn address(text: &str) -> Result<u64, String> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    }
    .map_err(|error| format!("{error}; write an address like 4096 or 0x7fff0000"))
}

pub(crate) fn listening_address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write a host and a port, like 127.0.0.1:9464".to_owned())
}

/// The value of `-I`: milliseconds, as `perf stat` takes them, or a time with its unit.
pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    let interval = match text.parse::<f64>() {
        Ok(_) => duration(text).map(|seconds| seconds / 1000),
        Err(_) => duration(text),
    }?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    allowed.contains(&interval).then_some(interval).ok_or_else(|| "an interval is from 10 ms to an hour".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_counts_decimal() {
        assert_eq!(size("512M"), Ok(512 << 20));
        assert_eq!(size("2GiB"), Ok(2 << 30));
        assert_eq!(size("1.5 kb"), Ok(1536));
        assert_eq!(count("4.2G"), Ok(4_200_000_000));
        assert!(size("lots").is_err() && size("-1").is_err() && size("99999E").is_err());
    }

    #[test]
    fn durations_and_addresses() {
        assert_eq!(duration("50us"), Ok(Duration::from_micros(50)));
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert!(duration("-1").is_err() && duration("nan").is_err());
        assert_eq!(address("0XFF"), Ok(255));
        assert!(address("0x1_0000_0000_0000_0000").is_err());
    }
}
