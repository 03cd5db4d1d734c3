//! The figures that ranks are compared by.

use super::process::Process;
use crate::terminal::units::{self, MIB};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    Count,
    Seconds,
    Fraction,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Bytes => units::bytes(value),
            Self::Count => units::count(value),
            Self::Seconds => units::seconds(value),
            Self::Fraction => units::percent(value),
        }
    }
}

pub struct Figure {
    /// Its name in JSON.
    pub key: &'static str,
    pub label: &'static str,
    pub unit: Unit,
    pub of: fn(&Process) -> Option<f64>,
    /// The least distance from the median that matters. It is negative where a low value is the bad one.
    pub noticeable: f64,
}

const fn figure(key: &'static str, label: &'static str, unit: Unit, noticeable: f64, of: Reader) -> Figure {
    Figure { key, label, unit, of, noticeable }
}
type Reader = fn(&Process) -> Option<f64>;

pub const PEAK_RESIDENT: &str = "peak_resident_bytes";

pub static FIGURES: [Figure; 7] = [
    figure(PEAK_RESIDENT, "peak resident", Unit::Bytes, 16.0 * MIB, |p| Some(p.peak.resident_bytes as f64)),
    figure("peak_live_bytes", "peak live", Unit::Bytes, 16.0 * MIB, |p| Some(p.peak.live_bytes as f64)),
    figure("peak_pinned_bytes", "peak pinned", Unit::Bytes, 4.0 * MIB, |p| Some(p.peak.pinned_bytes as f64)),
    figure("hit_rate", "hit rate", Unit::Fraction, -0.1, |p| hit_rate(p.latest.hits as f64, p.latest.misses as f64)),
    figure("registrations", "registrations", Unit::Count, 100.0, |p| Some(p.latest.registrations as f64)),
    figure("evictions", "evictions", Unit::Count, 100.0, |p| Some(p.latest.evictions as f64)),
    figure("registering_seconds", "time registering", Unit::Seconds, 0.05, |p| Some(p.backend_seconds())),
];

pub fn hit_rate(hits: f64, misses: f64) -> Option<f64> {
    (hits + misses > 0.0).then(|| hits / (hits + misses))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        let (&min, &max, count) = (values.first()?, values.last()?, values.len());
        Some(Self { min, median: values[(count - 1) / 2].midpoint(values[count / 2]), max })
    }
}

impl Figure {
    pub fn show(&self, value: Option<f64>) -> String {
        value.map_or("-".into(), |value| self.unit.show(value))
    }
}
