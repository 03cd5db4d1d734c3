//! What is measured.

mod allocators;
mod cache;

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result, bail};

use crate::launch::Allocator;
use crate::options::{Options, Suite};
use crate::paths::Paths;
use crate::report::Section;

pub fn workload_names() -> Vec<&'static str> {
    let workloads = allocators::workloads().map(|workload| workload.name);
    workloads.chain(cache::SCENARIOS.iter().map(|scenario| scenario.name)).collect()
}

/// `None` if the options leave nothing of the suite.
pub fn run(suite: Suite, paths: &Paths, options: &Options, allocators: &[Allocator]) -> Result<Option<Section>> {
    match suite {
        Suite::Numerical => allocators::run(&allocators::NUMERICAL, paths, options, allocators),
        Suite::Malloc => allocators::run(&allocators::MALLOC, paths, options, allocators),
        Suite::Patterns => allocators::run(&allocators::PATTERNS, paths, options, allocators),
        Suite::Cache => cache::run(paths, options, allocators),
        Suite::Softroce => cache::run_on_softroce(paths, options, allocators),
    }
}

/// Replaces this process with one workload under a tool.
pub fn run_alone(paths: &Paths, options: &Options, allocators: &[Allocator], tool: &str) -> Result<()> {
    let [name] = &options.workloads[..] else { bail!("--under runs one workload") };
    let allocator = &allocators[0];
    let invocation = match allocators::workloads().find(|workload| workload.name == name) {
        Some(workload) => workload.routes(paths, allocator, options.scale).swap_remove(0).invocation,
        None => cache::first_invocation(paths, options, allocator)?
            .with_context(|| format!("{name} has no row on {}", allocator.name))?,
    };
    Err(invocation.exec_under(tool))
}

/// Takes turns as in a Williams square, so that over the rounds each contestant follows different ones.
fn turns(contestants: usize, rounds: usize) -> impl Iterator<Item = (usize, usize)> {
    let zigzag = move |turn: usize| if turn % 2 == 1 { turn.div_ceil(2) } else { contestants - turn / 2 };
    (0..rounds).flat_map(move |round| (0..contestants).map(move |turn| (round, (round + zigzag(turn)) % contestants)))
}

/// Shows what is running, on a line that the next output overwrites.
fn progress(text: &str) {
    if stderr().is_terminal() {
        eprint!("\x1b[K{text}\r");
    }
}

#[cfg(test)]
mod tests {
    use super::turns;
    use std::collections::BTreeSet;

    #[test]
    fn each_runs_once_a_round_and_after_several_others() {
        for contestants in 4..12 {
            let order: Vec<_> = turns(contestants, contestants).collect();
            assert_eq!(BTreeSet::from_iter(&order).len(), contestants * contestants);
            let before_first = order.windows(2).filter(|pair| pair[1].1 == 0).map(|pair| pair[0].1);
            assert!(BTreeSet::from_iter(before_first).len() >= contestants / 2);
        }
    }
}
