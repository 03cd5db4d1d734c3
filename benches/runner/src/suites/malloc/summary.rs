//! The malloc suite's ratios, targets and chart.

use anyhow::Result;

use super::{Costs, Measured};
use crate::launch::Allocator;
use crate::machine;
use crate::report::{Bar, Chart, Panel, Section, Table, number, ratio, verdict, with_spread};
use crate::sample::{Estimate, Sample};

#[derive(Clone, Copy)]
struct Metric {
    name: &'static str,
    unit: &'static str,
    of: fn(&Costs) -> &Sample,
}

const TIME: Metric = Metric { name: "time", unit: "ms", of: |costs| &costs.ms };
const RSS: Metric = Metric { name: "peak RSS", unit: "MiB", of: |costs| &costs.peak_mib };

/// Allocators are named by their index.
struct Summary<'a> {
    allocators: &'a [Allocator],
    workloads: Vec<&'a Measured>,
    start_up: Option<&'a Measured>,
    /// mimalloc, or without it the last.
    baseline: usize,
}

pub fn section(allocators: &[Allocator], results: &[Measured], rounds: usize) -> Result<Section> {
    let mimalloc = allocators.iter().position(|allocator| allocator.name == "mimalloc");
    let summary = Summary {
        allocators,
        workloads: results.iter().filter(|result| !result.workload.is_start_up()).collect(),
        start_up: results.iter().find(|result| result.workload.is_start_up()),
        baseline: mimalloc.unwrap_or(allocators.len() - 1),
    };
    let mut tables = vec![summary.ratios(TIME), summary.ratios(RSS)];
    if mimalloc.is_some() {
        tables.extend(summary.everyone().filter(|&each| allocators[each].is_ours()).map(|ours| summary.targets(ours)));
    }
    let version = |each: &Allocator| format!("{} {}", each.name, each.peer_version.as_deref().unwrap_or_default());
    let live: Vec<_> = allocators.iter().map(|each| version(each).trim().to_owned()).collect();
    let machine = machine::description()?;
    Ok(Section {
        name: "malloc",
        conditions: format!("Measured on {machine}. Rounds: {rounds}.\nProved live: {}.", live.join(", ")),
        tables,
        charts: summary.chart(&machine).into_iter().collect(),
    })
}

impl Summary<'_> {
    fn everyone(&self) -> std::ops::Range<usize> {
        0..self.allocators.len()
    }

    fn relative(&self, result: &Measured, metric: Metric, allocator: usize) -> Sample {
        (metric.of)(&result.costs[allocator]).relative_to((metric.of)(&result.costs[self.baseline]))
    }

    fn mean(&self, metric: Metric, allocator: usize) -> Option<Estimate> {
        let ratios: Vec<_> = self.workloads.iter().map(|result| self.relative(result, metric, allocator)).collect();
        (!ratios.is_empty()).then(|| Sample::geometric_mean(&ratios))
    }

    fn ratios(&self, metric: Metric) -> Table {
        let baseline = &self.allocators[self.baseline].name;
        let names = self.allocators.iter().map(|allocator| allocator.name.clone());
        let heading = ["workload".into()].into_iter().chain(names).chain([format!("1.00 in {}", metric.unit)]);
        let mut table = Table::new(format!("Ratios of {} to {baseline}'s", metric.name), heading);

        let mut add = |name: &str, estimates: Vec<Estimate>, unit: String| {
            let cells = estimates.into_iter().map(|estimate| with_spread(estimate, ratio));
            table.row([name.to_owned()].into_iter().chain(cells).chain([unit]));
        };
        let estimates = |result| self.everyone().map(|each| self.relative(result, metric, each).estimate()).collect();
        let unit = |result: &Measured| number((metric.of)(&result.costs[self.baseline]).median());
        for result in &self.workloads {
            add(result.workload.name, estimates(result), unit(result));
        }
        if let Some(means) = self.everyone().map(|each| self.mean(metric, each)).collect() {
            add("geometric mean", means, String::new());
        }
        if let Some(result) = self.start_up {
            add(result.workload.name, estimates(result), unit(result));
        }
        table
    }

    fn targets(&self, ours: usize) -> Table {
        let name = &self.allocators[ours].name;
        let mut table =
            Table::new(format!("Targets for {name}, as ratios to mimalloc"), ["", name, "must reach", "aim", "result"]);
        // A limit that is another allocator's figure comes with that one's name.
        let mut add = |what: String, value: f64, must: (f64, &str), aim: Option<(f64, &str)>| {
            let limit = |(limit, whose): (f64, &str)| format!("{} {whose}", ratio(limit)).trim().to_owned();
            let result = verdict(value <= must.0, aim.is_some_and(|aim| value <= aim.0));
            table.row([what, ratio(value), limit(must), aim.map(limit).unwrap_or_default(), result.into()]);
        };

        let peers = self.everyone().filter(|&each| !self.allocators[each].is_ours());
        let peer_times = peers.filter_map(|each| Some((self.mean(TIME, each)?.value, &*self.allocators[each].name)));
        if let (Some(time), Some(fastest)) = (self.mean(TIME, ours), peer_times.min_by(|a, b| a.0.total_cmp(&b.0))) {
            add("time, geometric mean".into(), time.value, fastest, Some((0.8, "")));
        }
        let times = self.workloads.iter().map(|each| (self.relative(each, TIME, ours).median(), each.workload.name));
        if let Some((time, workload)) = times.max_by(|a, b| a.0.total_cmp(&b.0)) {
            add(format!("time, worst workload ({workload})"), time, (1.1, ""), Some((1.0, "")));
        }
        if let Some(rss) = self.mean(RSS, ours) {
            add("peak RSS, geometric mean".into(), rss.value, (1.1, ""), Some((0.9, "")));
        }
        if let Some(start_up) = self.start_up {
            let glibc = self.allocators.iter().position(|allocator| allocator.name == "glibc");
            for metric in [TIME, RSS] {
                let of = |allocator| self.relative(start_up, metric, allocator).median();
                add(format!("start-up, {}", metric.name), of(ours), (1.1, ""), glibc.map(|glibc| (of(glibc), "glibc")));
            }
        }
        table
    }

    fn chart(&self, machine: &str) -> Option<Chart> {
        let panel = |metric: Metric| {
            let bar = |(index, allocator): (usize, &Allocator)| {
                Some(Bar {
                    label: allocator.name.clone(),
                    estimate: self.mean(metric, index)?,
                    ours: allocator.is_ours(),
                })
            };
            let title = format!("{}, geometric mean of {} workloads", metric.name, self.workloads.len());
            Some(Panel {
                title,
                bars: self.allocators.iter().enumerate().map(bar).collect::<Option<_>>()?,
                format: ratio,
            })
        };
        Some(Chart {
            file: "malloc.svg",
            title: "malloc: time and memory (shorter is better)",
            note: format!("Relative to {}.\n{}.", self.allocators[self.baseline].name, machine.replace('`', "")),
            panels: vec![panel(TIME)?, panel(RSS)?],
        })
    }
}
