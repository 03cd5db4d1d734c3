//! The registration cache beside other caches.

mod scenarios;
mod summary;
mod targets;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

pub use scenarios::SCENARIOS;
use scenarios::{Scenario, Setup};

use super::{progress, turns};
use crate::launch::{Allocator, Figures, Invocation};
use crate::machine;
use crate::options::Options;
use crate::paths::Paths;
use crate::report::{Section, Table};
use crate::sample::{Estimate, Sample};

const MOST_PINNED: u64 = 2 << 30;

/// One setup in one scenario, and what each of its runs printed.
struct Row<'a> {
    scenario: &'static Scenario,
    setup: Setup,
    heap: &'a Allocator,
    runs: Vec<Figures>,
}

impl Row<'_> {
    fn label(&self) -> String {
        if self.heap.is_ours() { format!("{} {}", self.heap.name, self.setup.label) } else { self.setup.label.into() }
    }

    fn estimate(&self, figure: &str) -> Option<Estimate> {
        Some(Sample(self.runs.iter().map(|run| run.get(figure)).collect::<Option<_>>()?).estimate())
    }

    fn invocation(&self, paths: &Paths, device: &str) -> Invocation {
        program(paths, device, self.heap).arg(self.setup.cache).arg(self.scenario.name)
    }

    fn record(&mut self, line: &str) -> Result<()> {
        let figures = Figures::parse(line)?;
        let corrupt = figures.get("corrupt").is_some_and(|sends| sends > 0.0);
        ensure!(!(corrupt && self.heap.is_ours()), "{} sent old bytes in {}: {line}", self.label(), self.scenario.name);
        self.runs.push(figures);
        Ok(())
    }
}

fn program(paths: &Paths, device: &str, heap: &Allocator) -> Invocation {
    Invocation::new(paths.built.join(format!("scenarios-{device}"))).preloading(heap)
}

fn rows<'a>(options: &Options, allocators: &'a [Allocator], setups: fn(&Scenario) -> &'static [Setup]) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| options.wants(scenario.name)) {
        for &setup in setups(scenario) {
            let heaps = allocators.iter().filter(|heap| setup.heap.map_or(heap.is_ours(), |name| name == heap.name));
            rows.extend(heaps.map(|heap| Row { scenario, setup, heap, runs: Vec::new() }));
        }
    }
    rows
}

fn tables(rows: &[Row], allocators: &[Allocator]) -> Vec<Table> {
    let targets = allocators.iter().filter(|each| each.is_ours()).map(|ours| targets::table(rows, ours));
    [summary::figures(rows)].into_iter().chain(targets).collect()
}

pub fn first_invocation(paths: &Paths, options: &Options, allocator: &Allocator) -> Option<Invocation> {
    let rows = rows(options, std::slice::from_ref(allocator), |scenario| scenario.setups);
    rows.first().map(|row| row.invocation(paths, row.scenario.device))
}

pub fn run(paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let mut rows = rows(options, allocators, |scenario| scenario.setups);
    if rows.is_empty() {
        return Ok(None);
    }
    ensure!(machine::may_pin(MOST_PINNED), "the cache suite pins up to 2 GiB: run it as root, or raise `ulimit -l`");
    rows.iter().try_for_each(|row| program(paths, row.scenario.device, row.heap).prove_preloaded(row.heap))?;

    // The scenarios take turns too, since some targets compare two of them.
    let rounds = rows.iter().map(|row| row.scenario.rounds(row.setup, options.rounds)).max().unwrap_or(1);
    for (round, turn) in turns(rows.len(), rounds) {
        let row = &mut rows[turn];
        if round < row.scenario.rounds(row.setup, options.rounds) {
            progress(&format!("{}, round {} of {rounds}: {}", row.scenario.name, round + 1, row.label()));
            machine::warm_free_memory();
            let output = row.invocation(paths, row.scenario.device).output()?;
            row.record(output.lines().last().unwrap_or_default())?;
        }
    }
    progress("");

    let machine = machine::description()?;
    Ok(Some(Section {
        name: "cache",
        conditions: format!("Measured with io_uring as the device, on {machine}. Rounds: up to {rounds}."),
        tables: tables(&rows, allocators),
        charts: summary::chart(&rows, &machine).into_iter().collect(),
    }))
}

/// Runs every row in one boot of the guest. It is emulated, so only counts are kept.
pub fn run_on_softroce(paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let mut rows = rows(options, allocators, |scenario| scenario.setups_on_softroce);
    if rows.is_empty() {
        return Ok(None);
    }
    rows.iter().try_for_each(|row| program(paths, "verbs", row.heap).prove_preloaded(row.heap))?;

    progress("counting on Soft-RoCE");
    let script: String = rows.iter().map(|row| format!("{}\n", row.invocation(paths, "verbs"))).collect();
    let mut guest = Command::new(paths.root.join("tests/softroce"));
    let output = guest.args(["sh", "-ec", &script]).current_dir(&paths.root).stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let lines: Vec<_> = text.lines().filter(|line| Figures::parse(line).is_ok()).collect();
    ensure!(output.status.success() && lines.len() == rows.len(), "the guest ran\n{script}and printed\n{text}");
    for (row, line) in rows.iter_mut().zip(lines) {
        row.record(line)?;
        row.runs[0].0.retain(|(name, _)| name == "registrations" || name == "corrupt");
    }
    progress("");

    Ok(Some(Section {
        name: "softroce",
        conditions: "One run, with Soft-RoCE as the device, in an emulated guest.".into(),
        tables: tables(&rows, allocators),
        charts: Vec::new(),
    }))
}
