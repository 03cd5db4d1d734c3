//! Figures as people read them.

pub const MIB: f64 = (1 << 20) as f64;

/// Three significant digits, or the whole number if that has more.
fn rounded(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().take_while(|&&bound| value < bound).count();
    let text = format!("{value:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

pub fn bytes(value: f64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = ((value.max(1.0).log2() / 10.0) as usize).min(UNITS.len() - 1);
    format!("{} {}", rounded(value / 1024f64.powi(power as i32)), UNITS[power])
}

/// `None` is no limit.
pub fn byte_limit(limit: Option<u64>) -> String {
    limit.map_or("unlimited".into(), |limit| bytes(limit as f64))
}

pub fn seconds(value: f64) -> String {
    match value {
        0.0 => "0 s".into(),
        ..1e-3 => format!("{} µs", rounded(value * 1e6)),
        ..1.0 => format!("{} ms", rounded(value * 1e3)),
        ..120.0 => format!("{} s", rounded(value)),
        ..7200.0 => format!("{} min", rounded(value / 60.0)),
        _ => format!("{} h", rounded(value / 3600.0)),
    }
}

pub fn percent(fraction: f64) -> String {
    // A cache that has missed is not rounded up to perfect.
    format!("{}%", rounded(100.0 * if fraction < 1.0 { fraction.min(0.999) } else { fraction }))
}

pub fn count(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// "1 rank", "1,024 ranks".
pub fn several(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number as f64), if number == 1 { "" } else { ending })
}

/// The first few of `total` names.
pub fn a_few(total: usize, names: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let shown = names.into_iter().take(SHOWN).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if total > SHOWN { format!("{shown} and {} more", count((total - SHOWN) as f64)) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        let sizes = [0.0, 1000.0, 1536.0, 100.0 * MIB, u64::MAX as f64].map(bytes);
        assert_eq!(sizes, ["0 B", "1000 B", "1.5 KiB", "100 MiB", "16 EiB"]);
        assert_eq!([0.0, 0.01234, 10.0, 600.0, 9000.0].map(seconds), ["0 s", "12.3 ms", "10 s", "10 min", "2.5 h"]);
        assert_eq!(seconds(4.9e-7), "0.49 µs");
        assert_eq!([0.0, 0.5, 0.99999, 1.0].map(percent), ["0%", "50%", "99.9%", "100%"]);
        assert_eq!([0.0, 999.0, 1000.0, 1234567.0].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([several(1, "rank"), several(2, "process")], ["1 rank", "2 processes"]);
        assert_eq!([a_few(2, 0..2), a_few(9, 0..9)], ["0, 1", "0, 1, 2, 3, 4 and 4 more"]);
    }
}
