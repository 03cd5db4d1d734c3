//! Brings the ranks' samples onto one axis of time. Each rank counts from its own start, so clocks need not agree.

use super::figures::{Unit, hit_rate};
use super::process::{Process, Sample};
use super::spread::Spread;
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

impl Series {
    /// Whether a chart of it would be more than empty. A hit rate of zero is news.
    pub fn has_news(&self) -> bool {
        self.points
            .iter()
            .filter_map(|point| point.across_ranks)
            .any(|spread| spread.max > 0.0 || self.name == "hit_rate")
    }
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
    /// `None` after the rank's last sample, and within a gap: a pause between samples that is longer than `longest`.
    fn of(samples: &'a [Sample], longest: f64, from: f64, to: f64) -> Option<Self> {
        let last = samples.last()?.seconds;
        let after = |time| samples.partition_point(|sample| sample.seconds <= time);
        let within = &samples[if to == 0.0 { 0 } else { after(from) }..after(to)];
        let start = at(samples, longest, from).or(within.first().copied());
        let end = at(samples, longest, to.min(last)).or(within.last().copied());
        start.zip(end).filter(|_| from < last || to == 0.0).map(|(start, end)| Self { start, within, end })
    }

    /// A short peak must not fall between two steps.
    fn highest(&self, level: fn(&Sample) -> f64) -> Option<f64> {
        Some(self.within.iter().map(level).fold(level(&self.end), f64::max))
    }

    fn growth(&self, counter: fn(&Sample) -> f64) -> f64 {
        (counter(&self.end) - counter(&self.start)).max(0.0)
    }
}

/// Interpolates between the samples on either side of `seconds`, unless a gap lies between them.
fn at(samples: &[Sample], longest: f64, seconds: f64) -> Option<Sample> {
    let next = samples.partition_point(|sample| sample.seconds < seconds).min(samples.len() - 1);
    let (before, after) = (&samples[next.saturating_sub(1)], &samples[next]);
    let span = after.seconds - before.seconds;
    let weight = if span > 0.0 { (seconds - before.seconds) / span } else { 1.0 };
    let mix = |field: fn(&Sample) -> f64| field(before) + weight * (field(after) - field(before));
    (span <= longest || weight == 1.0).then(|| Sample {
        seconds,
        resident: mix(|sample| sample.resident),
        live: mix(|sample| sample.live),
        kept: mix(|sample| sample.kept),
        waiting: mix(|sample| sample.waiting),
        pinned: mix(|sample| sample.pinned),
        registrations: mix(|sample| sample.registrations),
        hits: mix(|sample| sample.hits),
        misses: mix(|sample| sample.misses),
        backend_seconds: mix(|sample| sample.backend_seconds),
    })
}

/// The name, title, unit and value of each series.
type Quantity = (&'static str, &'static str, Unit, fn(&Step) -> Option<f64>);

const QUANTITIES: [Quantity; 8] = [
    ("resident_bytes", "Resident memory", Unit::Bytes, |step| step.highest(|sample| sample.resident)),
    ("live_bytes", "Live memory", Unit::Bytes, |step| step.highest(|sample| sample.live)),
    ("kept_bytes", "Freed and kept", Unit::Bytes, |step| step.highest(|sample| sample.kept)),
    ("waiting_bytes", "Freed and waiting", Unit::Bytes, |step| step.highest(|sample| sample.waiting)),
    ("pinned_bytes", "Pinned memory", Unit::Bytes, |step| step.highest(|sample| sample.pinned)),
    ("registrations", "Registrations so far", Unit::Count, |step| step.highest(|sample| sample.registrations)),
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
    for rank in ranks {
        let longest = rank.longest_pause();
        for index in 0..=MOST_STEPS {
            let Some(step) = Step::of(&rank.samples, longest, time(index.saturating_sub(1)), time(index)) else {
                continue;
            };
            QUANTITIES.iter().zip(&mut values).for_each(|((.., value), values)| values[index].extend(value(&step)));
        }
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
