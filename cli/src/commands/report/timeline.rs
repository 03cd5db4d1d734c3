//! Brings the ranks' samples onto one axis of time. Each rank counts from its own start, so clocks need not agree.

use super::figures::{Spread, Unit, hit_rate};
use super::process::{Process, Sample};
use serde::Serialize;

const MOST_STEPS: usize = 120;

/// One quantity over time, or over ranks.
#[derive(Serialize)]
pub struct Series {
    pub name: &'static str,
    #[serde(skip)]
    pub title: &'static str,
    #[serde(skip)]
    pub unit: Unit,
    pub points: Vec<Point>,
}

/// `across_ranks` is `None` where no rank has a value.
#[derive(Serialize)]
pub struct Point {
    pub at: f64,
    pub across_ranks: Option<Spread>,
}

/// What one rank did between two times.
struct Step<'a> {
    start: Sample,
    within: &'a [Sample],
    end: Sample,
}

impl<'a> Step<'a> {
    /// `None` after the rank's last sample.
    fn of(samples: &'a [Sample], from: f64, to: f64) -> Option<Self> {
        let last = samples.last()?.seconds;
        let after = |time| samples.partition_point(|sample| sample.seconds <= time);
        let within = &samples[after(from)..after(to)];
        (from < last || to == 0.0).then(|| Self { start: at(samples, from), within, end: at(samples, to.min(last)) })
    }

    /// A short peak must not fall between two steps.
    fn highest(&self, level: fn(&Sample) -> f64) -> Option<f64> {
        Some(self.within.iter().map(level).fold(level(&self.end), f64::max))
    }

    fn growth(&self, counter: fn(&Sample) -> f64) -> f64 {
        (counter(&self.end) - counter(&self.start)).max(0.0)
    }
}

/// Interpolates between the samples on either side of `seconds`.
fn at(samples: &[Sample], seconds: f64) -> Sample {
    let next = samples.partition_point(|sample| sample.seconds < seconds).min(samples.len() - 1);
    let (before, after) = (&samples[next.saturating_sub(1)], &samples[next]);
    let span = after.seconds - before.seconds;
    let weight = if span > 0.0 { (seconds - before.seconds) / span } else { 1.0 };
    let mix = |field: fn(&Sample) -> f64| field(before) + weight * (field(after) - field(before));
    Sample {
        seconds,
        resident: mix(|sample| sample.resident),
        live: mix(|sample| sample.live),
        pinned: mix(|sample| sample.pinned),
        hits: mix(|sample| sample.hits),
        misses: mix(|sample| sample.misses),
        backend_seconds: mix(|sample| sample.backend_seconds),
    }
}

/// The name, title, unit and value of each series.
type Quantity = (&'static str, &'static str, Unit, fn(&Step) -> Option<f64>);

const QUANTITIES: [Quantity; 5] = [
    ("resident_bytes", "Resident memory", Unit::Bytes, |step| step.highest(|sample| sample.resident)),
    ("live_bytes", "Live memory", Unit::Bytes, |step| step.highest(|sample| sample.live)),
    ("pinned_bytes", "Pinned memory", Unit::Bytes, |step| step.highest(|sample| sample.pinned)),
    ("hit_rate", "Hit rate", Unit::Fraction, |step| {
        hit_rate(step.growth(|sample| sample.hits), step.growth(|sample| sample.misses))
    }),
    ("registering_share", "Time spent registering", Unit::Fraction, |step| {
        let seconds = step.growth(|sample| sample.seconds);
        // A call is counted when it ends, so a long one can seem to overfill a step.
        (seconds > 0.0).then(|| (step.growth(|sample| sample.backend_seconds) / seconds).min(1.0))
    }),
];

pub fn over_time(ranks: &[Process]) -> Vec<Series> {
    let end = ranks.iter().filter_map(|rank| rank.samples.last()).map(|sample| sample.seconds).fold(0.0, f64::max);
    let time = |step: usize| end * step as f64 / MOST_STEPS as f64;
    // Rank by rank, so that each one's samples come into the cache once.
    let mut values = QUANTITIES.map(|_| vec![Vec::new(); MOST_STEPS + 1]);
    for (rank, index) in ranks.iter().flat_map(|rank| (0..=MOST_STEPS).map(move |index| (rank, index))) {
        let Some(step) = Step::of(&rank.samples, time(index.saturating_sub(1)), time(index)) else { continue };
        QUANTITIES.iter().zip(&mut values).for_each(|((.., value), values)| values[index].extend(value(&step)));
    }
    let point = |(index, values)| Point { at: time(index), across_ranks: Spread::of(values) };
    let series = |((name, title, unit, _), values): (Quantity, Vec<Vec<f64>>)| Series {
        name,
        title,
        unit,
        points: values.into_iter().enumerate().map(point).collect(),
    };
    QUANTITIES.into_iter().zip(values).map(series).collect()
}

/// Neighbouring ranks share a point when there are many.
pub fn over_ranks(ranks: &[Process]) -> Series {
    let group = ranks.len().div_ceil(MOST_STEPS);
    let point = |(index, neighbours): (usize, &[Process])| Point {
        at: neighbours[0].rank.map_or((index * group) as f64, f64::from),
        across_ranks: Spread::of(neighbours.iter().map(|rank| rank.peak.resident_bytes as f64)),
    };
    let points = ranks.chunks(group).enumerate().map(point).collect();
    Series { name: super::figures::PEAK_RESIDENT, title: "Peak resident memory by rank", unit: Unit::Bytes, points }
}
