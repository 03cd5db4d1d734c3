//! Time and peak memory of whole processes, on each allocator.

mod summary;
mod workloads;

use anyhow::{Context, Result, ensure};

pub use workloads::WORKLOADS;
use workloads::Workload;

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

#[derive(Clone, Default)]
struct Costs {
    ms: Sample,
    peak_mib: Sample,
}

struct Measured {
    workload: &'static Workload,
    /// In the order of the allocators.
    costs: Vec<Costs>,
}

pub fn run(paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    let rounds = options.rounds.unwrap_or(ROUNDS).into();
    let mut results = Vec::new();
    for workload in WORKLOADS.iter().filter(|workload| options.wants(workload.name)) {
        for allocator in allocators {
            workload.routes(paths, allocator, PROOF_SCALE).iter().try_for_each(|route| route.prove(allocator))?;
        }
        results.push(Measured { workload, costs: measure(paths, workload, allocators, options.scale, rounds)? });
    }
    progress("");
    (!results.is_empty()).then(|| summary::section(allocators, &results, rounds)).transpose()
}

fn measure(
    paths: &Paths,
    workload: &Workload,
    allocators: &[Allocator],
    scale: f64,
    rounds: usize,
) -> Result<Vec<Costs>> {
    let launcher = Invocation::new(paths.built.join("measure")).arg(workload.processes(scale).to_string());
    let mut contestants = Vec::new();
    for (index, allocator) in allocators.iter().enumerate() {
        let routes = workload.routes(paths, allocator, scale).into_iter();
        contestants.extend(routes.map(|route| (index, route.invocation.through(launcher.clone()), Costs::default())));
    }

    let mut first_answer = None;
    for (round, turn) in turns(contestants.len(), rounds) {
        let (index, invocation, costs) = &mut contestants[turn];
        progress(&format!("{}, round {} of {rounds}: {}", workload.name, round + 1, allocators[*index].name));
        machine::warm_free_memory();
        let output = invocation.output()?;
        let (answer, last_line) = output.trim_end().rsplit_once('\n').unwrap_or(("", &output));
        let expected = first_answer.get_or_insert_with(|| answer.to_owned());
        ensure!(answer == expected, "{invocation}\nprinted {answer:?}, and the first run printed {expected:?}");

        let figures = Figures::parse(last_line)?;
        costs.ms.0.push(figures.get("ms").context("no time was printed")?);
        costs.peak_mib.0.push(figures.get("peak_mib").context("no peak was printed")?);
    }

    let fastest_route = |allocator| {
        let routes = contestants.iter().filter(|(index, ..)| *index == allocator).map(|(.., costs)| costs);
        routes.min_by(|a, b| a.ms.median().total_cmp(&b.ms.median())).cloned()
    };
    Ok((0..allocators.len()).filter_map(fastest_route).collect())
}
