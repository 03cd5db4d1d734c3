//! Reads values as people type them, and writes them so that they read back the same.

use crate::os::clock::{MILLISECOND, SECOND};
use crate::os::text::Text;
use core::fmt::{self, Write};

/// A quantity that rdmalloc is to choose.
pub const AUTO: u64 = u64::MAX - 1;
pub const UNLIMITED: u64 = u64::MAX;

/// The kind of value that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Bytes; every unit is a power of 1024.
    Size,
    Count,
    /// Nanoseconds; a bare number is seconds.
    Duration,
    /// The index of one of these words. `on` and `off` have the usual synonyms.
    Choice(&'static [&'static str]),
    Path,
}

type Units = &'static [(&'static [&'static str], u64)];

/// The first spelling of each unit is the one that is printed.
const SIZE_UNITS: Units = &[
    (&["TiB", "tb", "t"], 1 << 40),
    (&["GiB", "gb", "g"], 1 << 30),
    (&["MiB", "mb", "m"], 1 << 20),
    (&["KiB", "kb", "k"], 1 << 10),
    (&["", "b", "byte", "bytes"], 1),
];
const COUNT_UNITS: Units = &[(&[""], 1), (&["k"], 1000), (&["m"], 1_000_000)];
const DURATION_UNITS: Units = &[
    (&["h", "hour", "hours"], 3600 * SECOND),
    (&["min", "m", "minute", "minutes"], 60 * SECOND),
    (&["s", "", "sec", "secs", "second", "seconds"], SECOND),
    (&["ms", "msec"], MILLISECOND),
    (&["us", "µs", "usec"], 1000),
    (&["ns"], 1),
];

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

impl Kind {
    fn units(self) -> Units {
        match self {
            Kind::Size => SIZE_UNITS,
            Kind::Duration => DURATION_UNITS,
            _ => COUNT_UNITS,
        }
    }

    pub fn parse(self, text: &str) -> Option<u64> {
        let text = text.trim().trim_matches(['"', '\'']).trim();
        match self {
            Kind::Choice(words) => parse_choice(words, text),
            Kind::Path => None,
            _ if is_any(text, &["unlimited", "inf", "infinite", "infinity", "never", "max", "-1"]) => Some(UNLIMITED),
            _ if is_any(text, &["auto", "default"]) => Some(AUTO),
            _ => parse_quantity(self.units(), text),
        }
    }

    pub fn write(self, value: u64, out: &mut dyn Write) -> fmt::Result {
        match (self, value) {
            (Kind::Choice(words), _) => out.write_str(words.get(value as usize).unwrap_or(&"auto")),
            (_, UNLIMITED) => out.write_str("unlimited"),
            (_, AUTO) => out.write_str("auto"),
            _ => match self.units().iter().find(|(_, scale)| value != 0 && value.is_multiple_of(*scale)) {
                Some(([name, ..], scale)) if !name.is_empty() => write!(out, "{} {name}", value / scale),
                _ => write!(out, "{value}"),
            },
        }
    }

    /// A valid value that is near what was typed.
    pub fn suggest(self, typed: &str) -> Text<48> {
        let typed = typed.trim();
        if let Kind::Choice(words) = self {
            return Text::of(format_args!("{}", nearest(typed, words.iter().copied())));
        }
        let (number, unit) = split_number(typed.trim_start_matches('-'));
        if number.len() > 32 || parse_quantity(COUNT_UNITS, number).is_none() {
            return Text::of(format_args!("{}", nearest(typed, ["unlimited", "auto", "0"].into_iter())));
        }
        let spellings = self.units().iter().flat_map(|(names, _)| names.iter().copied());
        Text::of(format_args!("{number}{}", nearest(unit, spellings)))
    }
}

fn parse_choice(words: &[&str], text: &str) -> Option<u64> {
    let text = match text {
        _ if is_any(text, &["1", "yes", "y", "true", "enable", "enabled", "always"]) => "on",
        _ if is_any(text, &["0", "no", "n", "false", "disable", "disabled", "never", "none"]) => "off",
        _ if is_any(text, &["default"]) => return Some(0),
        _ => text,
    };
    words.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index as u64)
}

fn split_number(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start())
}

fn parse_quantity(units: Units, text: &str) -> Option<u64> {
    let (number, unit) = split_number(text);
    let scale = units.iter().find(|(names, _)| is_any(unit, names))?.1;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    // Later digits are worth less than a byte or a nanosecond.
    let fraction = fraction.get(..18).unwrap_or(fraction);
    let digits = whole.bytes().chain(fraction.bytes());
    let mantissa = digits.fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
    let value = mantissa.saturating_mul(scale.into()) / 10u128.pow(fraction.len() as u32);
    Some(if value >= AUTO.into() { UNLIMITED } else { value as u64 })
}

/// The candidate with the least edit distance, ignoring case.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> &'a str {
    let distance = |candidate: &&str| {
        let mut row: [usize; 32] = core::array::from_fn(|column| column);
        let length = candidate.len().min(row.len() - 1);
        for letter in typed.bytes() {
            let mut diagonal = row[0];
            row[0] += 1;
            for (column, other) in candidate.bytes().take(length).enumerate() {
                let replace = diagonal + usize::from(!letter.eq_ignore_ascii_case(&other));
                diagonal = row[column + 1];
                row[column + 1] = replace.min(diagonal + 1).min(row[column] + 1);
            }
        }
        row[length]
    };
    candidates.min_by_key(distance).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::string::String;

    #[test]
    fn reads_what_people_type() {
        for typed in ["64M", "64MB", "64 MiB", " 64m ", "\"64M\"", "65536k", "0.0625G", "67108864\r"] {
            assert_eq!(Kind::Size.parse(typed), Some(64 << 20), "{typed}");
        }
        assert_eq!(Kind::Size.parse("1.5g"), Some(3 << 29));
        assert_eq!(Kind::Size.parse("Unlimited"), Some(UNLIMITED));
        assert_eq!(Kind::Size.parse("99999999999T"), Some(UNLIMITED));
        assert_eq!(Kind::Count.parse("10k"), Some(10_000));
        assert_eq!(Kind::Duration.parse("250ms"), Some(250 * MILLISECOND));
        assert_eq!(Kind::Duration.parse("2"), Some(2 * SECOND));
        let switch = Kind::Choice(&["off", "on"]);
        assert_eq!(["YES", "on", "1", "0", "No"].map(|typed| switch.parse(typed)), [1, 1, 1, 0, 0].map(Some));
    }

    #[test]
    fn refuses_the_rest() {
        for typed in ["", ".", "M", "1,5G", "1.2.3", "-5", "64 MiB extra", "0x10"] {
            assert_eq!(Kind::Size.parse(typed), None, "{typed}");
        }
        assert_eq!(Kind::Choice(&["revoke", "keep"]).parse("1"), None);
    }

    #[test]
    fn a_number_may_have_any_length() {
        let digits = "8".repeat(60);
        assert_eq!(Kind::Duration.parse(&digits), Some(UNLIMITED));
        assert_eq!(Kind::Size.parse(&std::format!("{digits}.{digits}T")), Some(UNLIMITED));
        assert_eq!(Kind::Duration.parse(&std::format!("1.{digits}")), Some(1_888_888_888));
        assert!(Kind::Size.parse(Kind::Size.suggest(&std::format!("{digits}x")).as_str()).is_some());
    }

    #[test]
    fn suggests_the_nearest_spelling() {
        assert_eq!(Kind::Choice(&["revoke", "keep"]).suggest("kepe").as_str(), "keep");
        assert_eq!(Kind::Size.suggest("64 MiBs").as_str(), "64MiB");
        assert_eq!(Kind::Size.suggest("unlimted").as_str(), "unlimited");
    }

    #[test]
    fn what_is_written_reads_back() {
        for kind in [Kind::Size, Kind::Count, Kind::Duration] {
            for value in [0, 1, 1000, 1024, 3 << 29, 250 * MILLISECOND, AUTO, UNLIMITED] {
                let mut text = String::new();
                kind.write(value, &mut text).unwrap();
                assert_eq!(kind.parse(&text), Some(value), "{text}");
            }
        }
    }
}
