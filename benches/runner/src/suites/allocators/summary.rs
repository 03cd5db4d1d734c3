//! The tables and the chart of a comparison between allocators.

use anyhow::Result;

use super::Measured;
use super::catalog::{Comparison, Metric};
use crate::launch::Allocator;
use crate::machine;
use crate::report::{Bar, Chart, Panel, Section, Table, number, ratio, with_spread};
use crate::sample::{Estimate, Sample};

/// One metric of one group of workloads.
struct Grid<'a> {
    allocators: &'a [Allocator],
    title: String,
    /// The unit of the last column, if the figures are ratios.
    ratio_unit: Option<&'static str>,
    lines: Vec<Line>,
}

struct Line {
    workload: &'static str,
    in_the_mean: bool,
    /// In the order of the allocators.
    samples: Vec<Sample>,
    /// What 1.00 stands for, if they are ratios.
    baseline: Option<f64>,
}

pub fn section(suite: &Comparison, allocators: &[Allocator], results: &[Measured], rounds: usize) -> Result<Section> {
    let mut grids = Vec::new();
    for group in suite.groups {
        let in_group = |result: &&Measured| group.workloads.iter().any(|each| each.name == result.workload.name);
        let results: Vec<_> = results.iter().filter(in_group).collect();
        for metric in group.metrics.iter().filter(|_| !results.is_empty()) {
            grids.push(Grid::new(allocators, metric, &results)?);
        }
    }
    let version = |each: &Allocator| format!("{} {}", each.name, each.peer_version.as_deref().unwrap_or_default());
    let live: Vec<_> = allocators.iter().map(|each| version(each).trim().to_owned()).collect();
    let machine = machine::description()?;
    let panels: Vec<_> = grids.iter().filter_map(Grid::panel).collect();
    let chart = suite.chart.filter(|_| !panels.is_empty()).map(|(file, title)| Chart {
        file,
        title,
        note: format!("Each bar is a geometric mean of several workloads.\n{}.", machine.replace('`', "")),
        panels,
    });
    Ok(Section {
        name: suite.name,
        conditions: format!("Measured on {machine}. Rounds: {rounds}.\nProved live: {}.", live.join(", ")),
        tables: grids.iter().map(Grid::table).collect(),
        charts: chart.into_iter().collect(),
    })
}

impl<'a> Grid<'a> {
    fn new(allocators: &'a [Allocator], metric: &Metric, results: &[&Measured]) -> Result<Self> {
        // A run that leaves the usual baseline out is measured against its last allocator.
        let position = |name| allocators.iter().position(|each| each.name == name).unwrap_or(allocators.len() - 1);
        let baseline = metric.baseline.map(position);
        let line = |result: &&Measured| {
            let mut samples = result.runs.iter().map(|runs| runs.sample(metric.figure)).collect::<Result<Vec<_>>>()?;
            let baseline = baseline.map(|index| samples[index].clone());
            if let Some(baseline) = &baseline {
                samples.iter_mut().for_each(|sample| *sample = sample.relative_to(baseline));
            }
            let (workload, in_the_mean) = (result.workload.name, !result.workload.is_start_up());
            Ok(Line { workload, in_the_mean, samples, baseline: baseline.as_ref().map(Sample::median) })
        };
        Ok(Self {
            allocators,
            title: match baseline {
                Some(index) => format!("{}, as a ratio to {}'s", metric.title, allocators[index].name),
                None => metric.title.into(),
            },
            ratio_unit: baseline.map(|_| metric.unit),
            lines: results.iter().map(line).collect::<Result<_>>()?,
        })
    }

    fn format(&self) -> fn(f64) -> String {
        if self.ratio_unit.is_some() { ratio } else { number }
    }

    fn means(&self) -> Option<Vec<Estimate>> {
        let lines: Vec<_> = self.lines.iter().filter(|line| line.in_the_mean).collect();
        let column = |index: usize| lines.iter().map(|line| line.samples[index].clone()).collect::<Vec<_>>();
        let means = (0..self.allocators.len()).map(|index| Sample::geometric_mean(&column(index)));
        (!lines.is_empty()).then(|| means.collect())
    }

    fn table(&self) -> Table {
        let names = self.allocators.iter().map(|allocator| allocator.name.clone());
        let last = self.ratio_unit.map(|unit| format!("1.00 in {unit}"));
        let mut table = Table::new(&self.title, ["workload".into()].into_iter().chain(names).chain(last));
        let mut add = |name: &str, estimates: Vec<Estimate>, baseline: Option<f64>| {
            let cells = estimates.into_iter().map(|estimate| with_spread(estimate, self.format()));
            let last = self.ratio_unit.map(|_| baseline.map(number).unwrap_or_default());
            table.row([name.to_owned()].into_iter().chain(cells).chain(last));
        };
        let (averaged, apart): (Vec<_>, Vec<_>) = self.lines.iter().partition(|line| line.in_the_mean);
        averaged.iter().for_each(|line| add(line.workload, line.estimates(), line.baseline));
        self.means().into_iter().for_each(|means| add("geometric mean", means, None));
        apart.iter().for_each(|line| add(line.workload, line.estimates(), line.baseline));
        table.note = self.where_a_peer_wins();
        table
    }

    /// `None` unless both a build of rdmalloc, which comes first, and a peer have run.
    fn where_a_peer_wins(&self) -> Option<String> {
        let first_peer = self.allocators.iter().position(|each| !each.is_ours()).filter(|&index| index > 0)?;
        let win = |line: &Line| {
            let estimates = line.estimates();
            let winners = self.allocators.iter().zip(&estimates).skip(first_peer);
            let winners = winners.filter(|(_, estimate)| estimate.is_clearly_below(estimates[0]));
            let (best, _) = winners.min_by(|a, b| a.1.value.total_cmp(&b.1.value))?;
            Some(format!("`{}` ({})", line.workload, best.name))
        };
        let wins: Vec<_> = self.lines.iter().filter_map(win).collect();
        Some(if wins.is_empty() { "No peer wins.".into() } else { format!("A peer wins on {}.", wins.join(", ")) })
    }

    fn panel(&self) -> Option<Panel> {
        let bar = |(each, estimate): (&Allocator, _)| Bar { label: each.name.clone(), estimate, ours: each.is_ours() };
        let bars = self.allocators.iter().zip(self.means()?).map(bar).collect();
        Some(Panel { title: self.title.clone(), bars, format: self.format() })
    }
}

impl Line {
    fn estimates(&self) -> Vec<Estimate> {
        self.samples.iter().map(Sample::estimate).collect()
    }
}
