//! Quantities as people write and read them.

use std::time::Duration;

/// The parser of an option's seconds.
pub fn seconds_from(least: f64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        // The ceiling is the library's, and keeps a deadline from overflowing.
        let seconds = text.parse().ok().filter(|seconds| (least..=1e9).contains(seconds));
        seconds
            .map(Duration::from_secs_f64)
            .ok_or_else(|| format!("expected a number of seconds from {least} to 1e9"))
    }
}

pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        ..10 => format!("{:.1} s", milliseconds as f64 / 1e3),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// In bits, as networks are rated and `test_benchmark` reports.
pub fn rate(bytes_per_second: u64) -> String {
    let bits = bytes_per_second as f64 * 8.0;
    let unit =
        [(1e9, "Gbit/s"), (1e6, "Mbit/s"), (1e3, "kbit/s")].into_iter().find(|&(size, _)| bits >= size);
    unit.map_or_else(|| format!("{bits} bit/s"), |(size, name)| format!("{:.1} {name}", bits / size))
}
