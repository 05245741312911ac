//! From the tidied text of one value to a number, a switch, a time or a size.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Parsed, Refusal};
use super::number::Number;

/// Words after the number are a remark, as in `2 workers` or `9091/tcp`.
pub(super) fn integer<T: TryFrom<i64> + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Parsed<T> {
    let Number { value, unit, .. } = Number::only_in(text)?;
    if bytes_in(&unit).is_some_and(|factor| factor > 1.0) {
        return Err(Refusal::Because("has a unit, and this setting is a plain number".into()));
    }
    if value.fract() != 0.0 {
        return Err(Refusal::Because("is not a whole number".into()));
    }
    T::try_from(value as i64).ok().filter(|number| range.contains(number)).ok_or(Refusal::Invalid)
}

pub(super) fn any_integer(text: &str) -> Parsed<i64> {
    integer(text, i64::MIN..=i64::MAX)
}

pub(super) fn count_or_auto(text: &str, most: u8) -> Parsed<Option<u8>> {
    if text.eq_ignore_ascii_case("auto") { Ok(None) } else { integer(text, 1..=most).map(Some) }
}

/// A switch that is given as a word.
pub(super) fn yes_or_no(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "y" | "enable" | "enabled" => Some(true),
        "false" | "off" | "no" | "n" | "disable" | "disabled" | "none" => Some(false),
        _ => None,
    }
}

/// As in ps-lite, every number but 0 is true.
pub(super) fn boolean(text: &str) -> Parsed<bool> {
    yes_or_no(text).map_or_else(|| Ok(any_integer(text)? != 0), Ok)
}

/// The shortest time. It keeps a timer's period above zero.
const MILLISECOND: Duration = Duration::from_millis(1);

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "us" | "µs" => 1e-6,
        "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    })
}

/// The seconds of `HH:MM:SS`, as Slurm writes times. With two parts it would be unclear which are meant.
fn clock_time(text: &str) -> Option<f64> {
    let parts: Vec<u32> = text.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = <[u32; 3]>::try_from(parts).ok()?.map(f64::from);
    Some(hours * 3600.0 + minutes * 60.0 + seconds)
}

/// The seconds of `90`, `1.5 min` or `1m30s`. A number alone is in `plain_unit`.
fn sum_of_times(mut text: &str, mut plain_unit: &str) -> Parsed<f64> {
    let mut sum = 0.0;
    loop {
        let Number { value, unit, rest } = Number::first_in(text)?;
        sum +=
            value * seconds_in(if unit.is_empty() { plain_unit } else { &unit }).ok_or(Refusal::Invalid)?;
        if unit.is_empty() || !rest.starts_with(|character: char| character.is_ascii_digit()) {
            return Number::only_in(text).map(|_| sum);
        }
        // The 30 of `1h30` might be minutes or seconds.
        (text, plain_unit) = (rest, "");
    }
}

/// `None` for 0.
fn time(text: &str, plain_unit: &str) -> Parsed<Option<Duration>> {
    // The ceiling keeps a deadline from overflowing.
    const MAX: f64 = 1e9;
    match clock_time(text).map_or_else(|| sum_of_times(text, plain_unit), Ok)? {
        0.0 => Ok(None),
        seconds if seconds > 0.0 && seconds <= MAX => {
            Ok(Some(Duration::from_secs_f64(seconds).max(MILLISECOND)))
        }
        _ => Err(Refusal::Invalid),
    }
}

/// A time, by default in seconds, where 0 is never.
pub(super) fn seconds(text: &str) -> Parsed<Option<Duration>> {
    const NEVER: [&str; 6] = ["never", "inf", "infinite", "infinity", "forever", "unlimited"];
    if yes_or_no(text) == Some(false) || NEVER.iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    time(text, "s")
}

/// A time, by default in milliseconds, where 0 is as short as can be.
pub(super) fn milliseconds(text: &str) -> Parsed<Duration> {
    Ok(time(text, "ms")?.unwrap_or(MILLISECOND))
}

/// Every spelling counts in powers of 1024, as those of Docker, Slurm and Java do.
fn bytes_in(unit: &str) -> Option<f64> {
    let power = match unit {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return None,
    };
    Some(1024_f64.powi(power))
}

pub(super) fn bytes(text: &str) -> Parsed<u64> {
    Some(bytes_or_none(text)?).filter(|&bytes| bytes > 0).ok_or(Refusal::Invalid)
}

/// A size for an option of the tool, in the spellings of the settings.
#[cfg(feature = "tool")]
pub(crate) fn size_from(text: &str) -> Result<u64, &'static str> {
    bytes(text.trim()).map_err(|_| "it must be a size above 0, such as 512M or 16G")
}

pub(super) fn bytes_or_none(text: &str) -> Parsed<u64> {
    if text.ends_with('%') {
        return Err(Refusal::Because("is a share, and only a size is understood".into()));
    }
    let Number { value, unit, .. } = Number::only_in(text)?;
    let factor = bytes_in(&unit).ok_or(Refusal::Invalid)?;
    if factor == 1.0 && value.fract() != 0.0 {
        return Err(Refusal::Because("has a fraction, and no unit".into()));
    }
    let bytes = (value * factor).ceil();
    if value >= 0.0 && bytes <= u64::MAX as f64 { Ok(bytes as u64) } else { Err(Refusal::Invalid) }
}

#[cfg(test)]
pub(super) mod tests {
    use std::fmt::Debug;

    use super::*;

    pub fn refuses<T: Debug>(parse: fn(&str) -> Parsed<T>, texts: &[&str]) {
        for text in texts {
            parse(text).expect_err(text);
        }
    }

    pub fn reads<T: Debug + PartialEq>(parse: fn(&str) -> Parsed<T>, value: T, texts: &[&str]) {
        for text in texts {
            assert_eq!(parse(text).as_ref(), Ok(&value), "{text:?}");
        }
    }

    #[test]
    fn integers_may_be_spelt_in_any_way_that_has_one_meaning() {
        let count = |text: &str| integer(text, 1..=1000_u32);
        reads(count, 20, &["20", "+20", "020", "20.0", "20.", "20,0", "2e1", "2.0E+01", "0x14", "20L"]);
        reads(count, 20, &["20 workers", "20/tcp", "20%", "20#2", "20 (2 on each host)", "20 // was 2"]);
        reads(count, 1000, &["1e3", "1_000"]);
        refuses(count, &["0", "1001", "-1", "1e99", "1e999", "four", ".", "_", "e3", "--2", "$N"]);
        refuses(count, &["1.5", "1,5", "1,000", "1 000", "1.000.000", "2-4", "2x4", "2*4", "2,4,8", "1k"]);
    }

    #[test]
    fn a_switch_is_a_word_or_a_number() {
        reads(boolean, true, &["1", "True", "on", "YES", "y", "enabled", "2", "1.0", "-1"]);
        reads(boolean, false, &["0", "FALSE", "oFF", "no", "None", "0.0", "00"]);
        refuses(boolean, &["0.5", "maybe"]);
    }

    #[test]
    fn times_take_units_and_fractions_but_never_round_to_never() {
        let millis = |count| Some(Duration::from_millis(count));
        reads(seconds, None, &["0", "0.0", "0s", "never", "inf", "off"]);
        reads(seconds, millis(250), &["0.25", ".25", "0,25", "250ms", "250 MS"]);
        reads(
            seconds,
            millis(90_000),
            &["90", "90s", "90 seconds", "1.5m", "1m30s", "1 min 30 s", "00:01:30"],
        );
        reads(seconds, millis(1), &["1e-12", "3us"]);
        reads(seconds, millis(1_000_000_000_000), &["1E9"]);
        refuses(
            seconds,
            &["-1", "1000000001", "nan", "true", "5 weeks", "1h30", "1:30", "1,000", "5 5", "1s 2s,3"],
        );
        reads(milliseconds, Duration::from_secs(2), &["2000", "2s"]);
        reads(milliseconds, MILLISECOND, &["0", "1"]);
    }

    #[test]
    fn sizes_take_binary_units() {
        reads(bytes, 1000, &["1000", "1e3", "1000.0", "1000 bytes"]);
        reads(bytes, 3 << 29, &["1536 MiB", "1536m", "1.5G", "1.5gb", "1.5Gi", "1572864k"]);
        reads(bytes, u64::MAX, &["18446744073709551615"]);
        refuses(bytes, &["0", "0KiB", "GiB", "1.5", "-1", "-1e-9k", "1 Gbit", "1,024M", "99999999999GiB"]);
    }
}
