//! The ranks that are far on the bad side of the median.

use super::figures::{Figure, Unit};
use super::process::Process;
use super::spread::Spread;
use crate::terminal::units::{a_few, count, several};
use serde::Serialize;
use std::collections::BTreeSet;

/// Those of one figure, so that a whole bad node does not hide a single rank with another fault.
#[derive(Serialize)]
pub struct Standouts<'a> {
    figure: &'static str,
    median: f64,
    /// In order of rank. Process ids stand in where there are no ranks.
    ranks: Vec<u32>,
    hosts: BTreeSet<&'a str>,
    worst_rank: u32,
    worst_value: f64,
    #[serde(skip)]
    definition: &'static Figure,
}

impl<'a> Standouts<'a> {
    pub fn find(figure: &'static Figure, ranks: &'a [Process]) -> Option<Self> {
        // The threshold comes from medians, which the outliers themselves cannot move.
        let values = || ranks.iter().filter_map(|rank| Some((rank, (figure.of)(rank)?)));
        let median = Spread::of(values().map(|(_, value)| value))?.median;
        let usual_distance = Spread::of(values().map(|(_, value)| (value - median).abs()))?.median;
        let relative = if figure.unit == Unit::Fraction { 0.0 } else { median / 4.0 };
        let threshold = figure.noticeable.abs().max(relative).max(5.0 * usual_distance).copysign(figure.noticeable);
        let excess = |value: f64| (value - median) / threshold;

        let far: Vec<_> = values().filter(|&(_, value)| excess(value) > 1.0).collect();
        let &(worst, worst_value) = far.iter().rev().max_by(|a, b| excess(a.1).total_cmp(&excess(b.1)))?;
        let number = |process: &Process| process.rank.unwrap_or(process.pid);
        Some(Self {
            figure: figure.key,
            median,
            ranks: far.iter().map(|(rank, _)| number(rank)).collect(),
            hosts: far.iter().map(|(rank, _)| rank.host.as_str()).collect(),
            worst_rank: number(worst),
            worst_value,
            definition: figure,
        })
    }

    /// `number` is what the numbers are: "rank" or "pid".
    pub fn cells(&self, number: &str) -> Vec<String> {
        let stretches = self.ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|stretch| match stretch {
            [first, .., last] => format!("{first}-{last}"),
            _ => stretch[0].to_string(),
        });
        let (stretches, unit) = (stretches.collect::<Vec<_>>(), self.definition.unit);
        let ranks = match &stretches[..] {
            [first, second, _, _, ..] => format!("{first}, {second}, ... ({} in all)", count(self.ranks.len() as f64)),
            few => few.join(", "),
        };
        let hosts = if self.hosts.len() > 2 { several(self.hosts.len(), "host") } else { a_few(2, &self.hosts) };
        let worst = format!("{} ({number} {})", unit.show(self.worst_value), self.worst_rank);
        vec![self.definition.label.into(), ranks, hosts, worst, unit.show(self.median)]
    }
}
