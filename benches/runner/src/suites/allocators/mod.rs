//! Whole processes on each allocator: the suites `numerical`, `malloc` and `patterns`.

mod catalog;
mod summary;
mod workload;

use std::fs;

use anyhow::{Context, Result, ensure};

use catalog::{COMPARISONS, Comparison};
pub use catalog::{MALLOC, NUMERICAL, PATTERNS};
use workload::Workload;

use super::{progress, turns};
use crate::launch::{Allocator, Figures, Invocation};
use crate::machine;
use crate::options::Options;
use crate::paths::Paths;
use crate::report::Section;
use crate::sample::Sample;

const ROUNDS: u16 = 9;
/// Enough work to load the program and its libraries into the page cache.
const PROOF_SCALE: f64 = 0.001;

/// What one allocator printed in each round.
#[derive(Default)]
struct Runs(Vec<Figures>);

impl Runs {
    fn sample(&self, figure: &str) -> Result<Sample> {
        let values = self.0.iter().map(|run| run.get(figure)).collect::<Option<_>>();
        values.map(Sample).with_context(|| format!("a workload did not print {figure}"))
    }
}

struct Measured {
    workload: &'static Workload,
    /// In the order of the allocators.
    runs: Vec<Runs>,
}

pub fn workloads() -> impl Iterator<Item = &'static Workload> {
    COMPARISONS.into_iter().flat_map(Comparison::workloads)
}

pub fn run(suite: &Comparison, paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let rounds = options.rounds.unwrap_or(ROUNDS).into();
    let mut results = Vec::new();
    for workload in suite.workloads().filter(|workload| options.wants(workload.name)) {
        for allocator in allocators {
            workload.routes(paths, allocator, PROOF_SCALE).iter().try_for_each(|route| route.prove(allocator))?;
        }
        let runs = measure(paths, workload, allocators, options.scale, workload.rounds(rounds))?;
        results.push(Measured { workload, runs });
    }
    progress("");
    (!results.is_empty()).then(|| summary::section(suite, allocators, &results, rounds)).transpose()
}

fn measure(
    paths: &Paths,
    workload: &Workload,
    allocators: &[Allocator],
    scale: f64,
    rounds: usize,
) -> Result<Vec<Runs>> {
    let launcher = Invocation::new(paths.built.join("measure")).arg(workload.processes(scale).to_string());
    let mut contestants = Vec::new();
    for (index, allocator) in allocators.iter().enumerate() {
        let routes = workload.routes(paths, allocator, scale).into_iter();
        contestants.extend(routes.map(|route| (index, route.invocation.through(launcher.clone()), Runs::default())));
    }

    let mut first_answer = None;
    for (round, turn) in turns(contestants.len(), rounds) {
        let (index, invocation, runs) = &mut contestants[turn];
        progress(&format!("{}, round {} of {rounds}: {}", workload.name, round + 1, allocators[*index].name));
        machine::warm_free_memory();
        let (mut answer, figures) = answer_and_figures(&invocation.output()?);
        if let Some(file) = workload.answer_file(paths) {
            answer = fs::read_to_string(&file).with_context(|| format!("{invocation}\nleft no {}", file.display()))?;
            fs::remove_file(file)?;
        }
        let expected = first_answer.get_or_insert_with(|| answer.clone());
        ensure!(answer == *expected, "{invocation}\ngave {answer:.200}\nand the first run gave {expected:.200}");
        runs.0.push(figures);
    }

    let mut fastest_routes: Vec<Runs> = Vec::new();
    for (index, _, runs) in contestants {
        match fastest_routes.get_mut(index) {
            Some(other) if runs.sample("ms")?.median() < other.sample("ms")?.median() => *other = runs,
            Some(_) => {}
            None => fastest_routes.push(runs),
        }
    }
    Ok(fastest_routes)
}

/// Parts the lines of `NAME=VALUE` words, from the workload and from `measure`, from the rest.
fn answer_and_figures(output: &str) -> (String, Figures) {
    let (mut answer, mut all) = (Vec::new(), Vec::new());
    for line in output.lines() {
        match Figures::parse(line) {
            Ok(figures) => all.extend(figures.0),
            Err(_) => answer.push(line),
        }
    }
    (answer.join("\n"), Figures(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_no_part_of_the_answer() {
        let (answer, figures) = answer_and_figures("196.0\nsum is x=3\nns=2.5\nms=7 peak_mib=1\n");
        assert_eq!(answer, "196.0\nsum is x=3");
        assert_eq!([figures.get("ns"), figures.get("ms"), figures.get("x")], [Some(2.5), Some(7.0), None]);
    }
}
