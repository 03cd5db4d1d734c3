//! The variables through which job scripts tell glibc's malloc never to give memory back.

use crate::os::text::variable;

/// As `strtoul` reads it, so that -1 is the largest value.
fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse::<i128>().ok().map(|value| value.min(u64::MAX.into()) as u64),
    }
}

fn tunable(name: &str, alias: &str) -> Option<u64> {
    let in_list = |list: &'static str| list.rsplit(':').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    number(variable("GLIBC_TUNABLES").and_then(in_list).or_else(|| variable(alias))?)
}

/// Whether a trim threshold means "never". Scripts write -1, or a number that they think is out of reach.
pub fn means_never(trim_threshold: u64) -> bool {
    trim_threshold >= 1 << 30
}

pub(super) fn pages_must_stay() -> bool {
    tunable("glibc.malloc.trim_threshold", "MALLOC_TRIM_THRESHOLD_").is_some_and(means_never)
        || tunable("glibc.malloc.mmap_max", "MALLOC_MMAP_MAX_") == Some(0)
}
