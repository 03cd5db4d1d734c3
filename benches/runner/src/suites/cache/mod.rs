//! The registration cache beside other caches.

mod scenarios;
mod summary;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

pub use scenarios::SCENARIOS;
use scenarios::{RECENT_UCX_BUILD, Scenario, Setup};

use super::{progress, turns};
use crate::launch::{Allocator, Figures, Invocation};
use crate::machine;
use crate::options::Options;
use crate::paths::Paths;
use crate::report::Section;
use crate::sample::{Estimate, Sample};

const MOST_PINNED: u64 = 2 << 30;

/// One setup in one scenario, and what each of its runs printed.
struct Row<'a> {
    scenario: &'static Scenario,
    setup: Setup,
    heap: &'a Allocator,
    label: String,
    runs: Vec<Figures>,
}

impl Row<'_> {
    fn estimate(&self, figure: &str) -> Option<Estimate> {
        Some(Sample(self.runs.iter().map(|run| run.get(figure)).collect::<Option<_>>()?).estimate())
    }

    fn invocation(&self, paths: &Paths, device: &str) -> Invocation {
        self.program(paths, device).arg(self.setup.cache).arg(self.scenario.name)
    }

    fn program(&self, paths: &Paths, device: &str) -> Invocation {
        Invocation::new(path_of(paths, self.setup.build, device)).preloading(self.heap)
    }

    fn record(&mut self, line: &str) -> Result<()> {
        let figures = Figures::parse(line)?;
        let corrupt = figures.get("corrupt").is_some_and(|sends| sends > 0.0);
        ensure!(!(corrupt && self.heap.is_ours()), "{} sent old bytes in {}: {line}", self.label, self.scenario.name);
        self.runs.push(figures);
        Ok(())
    }
}

fn path_of(paths: &Paths, build: &str, device: &str) -> PathBuf {
    paths.built.join(format!("{build}-{device}"))
}

fn is_built(paths: &Paths, build: &str) -> bool {
    path_of(paths, build, "null").exists()
}

fn label(paths: &Paths, setup: Setup, heap: &Allocator) -> Result<String> {
    if let Some(rest) = setup.label.strip_prefix("UCX") {
        let version = Invocation::new(path_of(paths, setup.build, "null")).arg("--ucx-version").output()?;
        return Ok(format!("UCX {}{rest}", version.trim()));
    }
    Ok(if heap.is_ours() { format!("{} {}", heap.name, setup.label) } else { setup.label.into() })
}

fn rows<'a>(
    paths: &Paths,
    options: &Options,
    allocators: &'a [Allocator],
    setups: fn(&Scenario) -> &'static [Setup],
) -> Result<Vec<Row<'a>>> {
    let mut rows = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| options.wants(scenario.name)) {
        for &setup in
            setups(scenario).iter().filter(|each| each.build != RECENT_UCX_BUILD || is_built(paths, each.build))
        {
            for heap in allocators.iter().filter(|heap| setup.heap.map_or(heap.is_ours(), |name| name == heap.name)) {
                rows.push(Row { scenario, setup, heap, label: label(paths, setup, heap)?, runs: Vec::new() });
            }
        }
    }
    Ok(rows)
}

pub fn first_invocation(paths: &Paths, options: &Options, allocator: &Allocator) -> Result<Option<Invocation>> {
    let rows = rows(paths, options, std::slice::from_ref(allocator), |scenario| scenario.setups)?;
    Ok(rows.first().map(|row| row.invocation(paths, row.scenario.device)))
}

pub fn run(paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let mut rows = rows(paths, options, allocators, |scenario| scenario.setups)?;
    if rows.is_empty() {
        return Ok(None);
    }
    ensure!(machine::may_pin(MOST_PINNED), "the cache suite pins up to 2 GiB: run it as root, or raise `ulimit -l`");
    rows.iter().try_for_each(|row| row.program(paths, row.scenario.device).prove_preloaded(row.heap))?;

    // The scenarios take turns too, so that two of them can be compared.
    let rounds = rows.iter().map(|row| row.scenario.rounds(row.setup, options.rounds)).max().unwrap_or(1);
    for (round, turn) in turns(rows.len(), rounds) {
        let row = &mut rows[turn];
        if round < row.scenario.rounds(row.setup, options.rounds) {
            progress(&format!("{}, round {} of {rounds}: {}", row.scenario.name, round + 1, row.label));
            machine::warm_free_memory();
            let output = row.invocation(paths, row.scenario.device).output()?;
            row.record(output.lines().last().unwrap_or_default())?;
        }
    }
    progress("");

    let machine = machine::description()?;
    let left_out =
        if is_built(paths, RECENT_UCX_BUILD) { "" } else { "\nA recent UCX is left out: it needs micromamba." };
    Ok(Some(Section {
        name: "cache",
        conditions: format!("Measured with io_uring as the device, on {machine}. Rounds: up to {rounds}.{left_out}"),
        tables: vec![summary::figures(&rows)],
        charts: summary::chart(&rows, &machine).into_iter().collect(),
    }))
}

/// Runs every row in one boot of the guest. It is emulated, so only counts are kept.
pub fn run_on_softroce(paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let mut rows = rows(paths, options, allocators, |scenario| scenario.setups_on_softroce)?;
    if rows.is_empty() {
        return Ok(None);
    }
    rows.iter().try_for_each(|row| row.program(paths, "verbs").prove_preloaded(row.heap))?;

    progress("counting on Soft-RoCE");
    let script: String = rows.iter().map(|row| format!("{}\n", row.invocation(paths, "verbs"))).collect();
    let mut guest = Command::new(paths.root.join("tests/softroce"));
    let output = guest.args(["sh", "-ec", &script]).current_dir(&paths.root).stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let lines: Vec<_> = text.lines().filter(|line| Figures::parse(line).is_ok()).collect();
    ensure!(output.status.success() && lines.len() == rows.len(), "the guest ran\n{script}and printed\n{text}");
    for (row, line) in rows.iter_mut().zip(lines) {
        row.record(line)?;
        row.runs[0].0.retain(|(name, _)| ["registrations", "growth", "corrupt"].contains(&name.as_str()));
    }
    progress("");

    Ok(Some(Section {
        name: "softroce",
        conditions: "One run, with Soft-RoCE as the device, in an emulated guest.".into(),
        tables: vec![summary::figures(&rows)],
        charts: Vec::new(),
    }))
}
