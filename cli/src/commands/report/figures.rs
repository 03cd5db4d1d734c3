//! The figures that ranks are compared by.

use super::process::Process;
use crate::terminal::units::{self, MIB};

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
    /// The least distance from the median that matters. It is negative where a low value is the bad one, and
    /// infinite for a figure that only explains another.
    pub noticeable: f64,
}

const fn figure(key: &'static str, label: &'static str, unit: Unit, noticeable: f64, of: Reader) -> Figure {
    Figure { key, label, unit, of, noticeable }
}
type Reader = fn(&Process) -> Option<f64>;

pub const PEAK_RESIDENT: &str = "peak_resident_bytes";

/// Pinned bytes, registrations and their time are rdmalloc's and the stack's together.
pub static FIGURES: [Figure; 12] = [
    figure(PEAK_RESIDENT, "peak resident", Unit::Bytes, 16.0 * MIB, |p| Some(p.peak.resident_bytes as f64)),
    figure("peak_live_bytes", "peak live", Unit::Bytes, 16.0 * MIB, |p| Some(p.peak.live_bytes as f64)),
    figure("peak_kept_bytes", "peak kept", Unit::Bytes, 64.0 * MIB, |p| Some(p.peak.kept_bytes as f64)),
    figure("peak_waiting_bytes", "peak waiting", Unit::Bytes, 16.0 * MIB, |p| Some(p.peak.waiting_bytes as f64)),
    figure("peak_pinned_bytes", "peak pinned", Unit::Bytes, 4.0 * MIB, |p| {
        p.with_stack(p.peak.pinned_bytes, p.peak.foreign_pinned_bytes)
    }),
    figure("peak_stack_pinned_bytes", "pinned by the stack", Unit::Bytes, f64::INFINITY, |p| {
        p.with_stack(0, p.peak.foreign_pinned_bytes)
    }),
    figure("hit_rate", "hit rate", Unit::Fraction, -0.1, |p| hit_rate(p.latest.hits as f64, p.latest.misses as f64)),
    figure("registrations", "registrations", Unit::Count, 100.0, |p| {
        p.with_stack(p.latest.registrations, p.latest.foreign_registrations)
    }),
    figure("stack_registrations", "made by the stack", Unit::Count, f64::INFINITY, |p| {
        p.with_stack(0, p.latest.foreign_registrations)
    }),
    figure("safe_reuses", "reuses kept safe", Unit::Count, f64::INFINITY, |p| Some(p.latest.foreign_reuses as f64)),
    figure("evictions", "evictions", Unit::Count, 100.0, |p| Some(p.latest.evictions as f64)),
    figure("registering_seconds", "time registering", Unit::Seconds, 0.05, |p| {
        let stacks = p.latest.foreign_registrations.map(|_| p.latest.foreign_backend_ns);
        Some(p.with_stack(p.latest.backend_ns, stacks)? / 1e9)
    }),
];

pub fn hit_rate(hits: f64, misses: f64) -> Option<f64> {
    (hits + misses > 0.0).then(|| hits / (hits + misses))
}

impl Figure {
    /// Whether it is worth a column in the table of every rank.
    pub fn tells_ranks_apart(&self) -> bool {
        self.noticeable.is_finite()
    }

    pub fn show(&self, value: Option<f64>) -> String {
        value.map_or("-".into(), |value| self.unit.show(value))
    }
}
