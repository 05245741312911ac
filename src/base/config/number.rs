//! Finds a number in a value. Like ps-lite's `atoi` it lets words follow the number, but not a second number.

use super::error::{Parsed, Refusal};

/// A number, and the word after it.
pub(super) struct Number<'a> {
    pub value: f64,
    /// In lower case. Empty if no letter follows the number.
    pub unit: String,
    /// What follows the unit.
    pub rest: &'a str,
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

fn digits(text: &str) -> (&str, &str) {
    split_while(text, |character| character.is_ascii_digit())
}

fn hexadecimal(text: &str) -> Option<(f64, &str)> {
    let text = text.strip_prefix("0x").or(text.strip_prefix("0X"))?;
    let (digits, rest) = split_while(text, |character| character.is_ascii_hexdigit());
    Some((u64::from_str_radix(digits, 16).ok()? as f64, rest))
}

fn fraction(text: &str) -> Option<(&str, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        return Some(digits(rest));
    }
    // Three digits after a comma may be thousands.
    Some(digits(text.strip_prefix(',')?)).filter(|(digits, _)| matches!(digits.len(), 1 | 2))
}

fn exponent(text: &str) -> Option<(i32, &str)> {
    let signed = text.strip_prefix(['e', 'E'])?;
    let (_, rest) = digits(signed.strip_prefix(['+', '-']).unwrap_or(signed));
    Some((signed[..signed.len() - rest.len()].parse().ok()?, rest))
}

fn decimal(text: &str) -> Option<(f64, &str)> {
    let (whole, rest) = split_while(text, |character| character.is_ascii_digit() || character == '_');
    let (fraction, rest) = fraction(rest).unwrap_or(("", rest));
    let (exponent, rest) = exponent(rest).unwrap_or((0, rest));
    Some((format!("{}.{fraction}e{exponent}", whole.replace('_', "")).parse().ok()?, rest))
}

impl<'a> Number<'a> {
    /// The number with which the text starts.
    pub fn first_in(text: &'a str) -> Parsed<Self> {
        let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (magnitude, rest) =
            hexadecimal(unsigned).or_else(|| decimal(unsigned)).ok_or(Refusal::Invalid)?;
        let (unit, rest) = split_while(rest.trim_start(), char::is_alphabetic);
        Ok(Self { value: sign * magnitude, unit: unit.to_lowercase(), rest: rest.trim_start() })
    }

    /// The number with which the text starts, if no other follows it outside a comment or parentheses.
    pub fn only_in(text: &'a str) -> Parsed<Self> {
        let number = Self::first_in(text)?;
        let remark = ["#", "(", "//"].into_iter().filter_map(|mark| number.rest.find(mark)).min();
        if number.rest[..remark.unwrap_or(number.rest.len())].contains(char::is_numeric) {
            return Err(Refusal::Because("can be read as more than one number".into()));
        }
        Ok(number)
    }
}
