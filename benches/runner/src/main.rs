//! The program behind `make bench`. `suites` say what is measured, `launch` runs it on an allocator,
//! and `report` prints, draws and publishes the result.

mod launch;
mod machine;
mod options;
mod paths;
mod report;
mod sample;
mod suites;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;

use launch::Allocator;
use machine::LoadMeter;
use options::{Options, Suite};
use paths::Paths;

/// The share of the processors that other programs may take from a run that is published.
const TOLERATED_LOAD: f64 = 0.05;

fn main() -> ExitCode {
    // SAFETY: the default action needs no handler. It ends `bench | head` quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let Err(error) = run(Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("bench: {error:#}");
    ExitCode::FAILURE
}

fn run(options: Options) -> Result<()> {
    let paths = Paths::find()?;
    if let Some(name) = &options.save {
        return Allocator::save_build(&paths, name);
    }
    for name in &options.workloads {
        let known = suites::workload_names();
        ensure!(known.contains(&name.as_str()), "no workload is called {name}; there are {}", known.join(", "));
    }
    let allocators = Allocator::chosen(&paths, &options.allocators, &options.also)?;
    if let Some(wrapper) = &options.under {
        return suites::run_alone(&paths, &options, &allocators, wrapper);
    }
    if let Some((name, value)) = launch::inherited_settings().next() {
        ensure!(!options.publish, "published figures use the default settings, but {name} is {value}");
    }

    let (mut printed, mut withheld) = (false, Vec::new());
    for suite in options.suites() {
        let meter = LoadMeter::start()?;
        let Some(section) = suites::run(suite, &paths, &options, &allocators)? else { continue };
        let load = meter.others_share()?;
        section.print();
        section.write_charts(&paths.built.join("charts"))?;
        printed = true;

        let disturbed = suite != Suite::Softroce && load > TOLERATED_LOAD;
        if disturbed {
            println!(
                "Other programs took {:.0}% of the processors: these times are not to be trusted.\n",
                load * 100.0
            );
        }
        match (options.publish, disturbed) {
            (true, true) => withheld.push(section.name),
            (true, false) => section.publish(&paths.root.join("docs"))?,
            (false, _) => {}
        }
    }
    ensure!(withheld.is_empty(), "the machine was busy, so these suites were not published: {}", withheld.join(", "));
    if !printed {
        bail!("none of the chosen workloads runs in those suites on those allocators");
    }
    Ok(())
}
