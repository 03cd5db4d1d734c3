//! The model test's programs, under one hardship at a time.

mod tour;

use rdmalloc_model::outside::device;
use rdmalloc_model::outside::faults::Site;
use rdmalloc_model::sandbox;
use rdmalloc_model::script::{Case, Dice, Faults, Operation, Profile, Setup};
use std::collections::BTreeMap;
use std::process::exit;

const USAGE: &str = "usage: rdmalloc-faults stand-in|io_uring|no-membarrier|reentry|fork RANDOM_CASES";

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (name, Some(count)) = (arguments.first(), arguments.get(1).and_then(|count| count.parse().ok())) else {
        eprintln!("{USAGE}");
        exit(2);
    };
    let random = |steps, io_uring_odds| {
        (0..count).map(move |seed| {
            let case = Case::draw(
                &mut Dice::Seeded(seed),
                Profile { steps, io_uring_odds, on_demand_odds: 5, forks: false, is_lean: false },
            );
            if seed % 2 == 0 { case } else { case.with_peers(&mut Dice::Seeded(!seed)) }
        })
    };
    match name.map_or("", String::as_str) {
        "stand-in" => fail_each_call(tour::cases(false).into_iter().chain(random(60, 0))),
        "io_uring" if !device::has_io_uring() => {
            eprintln!("io_uring is absent or forbidden here");
            exit(77);
        }
        "io_uring" => fail_each_call(tour::cases(true).into_iter().chain(random(60, 1))),
        "no-membarrier" => random(4000, 0).zip([0, 3].into_iter().cycle()).for_each(|(mut case, first)| {
            case.setup = Setup { concurrent: true, faults: Faults::Membarrier(first), ..case.setup };
            sandbox::run_or_exit(&case, "without membarrier");
        }),
        "reentry" => tour::cases(false).into_iter().chain(random(2000, 0)).for_each(|mut case| {
            case.setup = Setup { reentrant: true, keep_bytes: case.setup.keep_bytes / 32, ..case.setup };
            sandbox::run_or_exit(&case, "with re-entry");
        }),
        "fork" => random(2000, 0).zip([true, true, false].into_iter().cycle()).for_each(|(mut case, concurrent)| {
            case.setup.concurrent = concurrent;
            for (number, step) in case.steps.iter_mut().skip(100).step_by(150).enumerate() {
                step.operation = Operation::Fork { hides_pinned: number % 4 != 3 };
            }
            sandbox::run_or_exit(&case, "with forks");
        }),
        _ => {
            eprintln!("{USAGE}");
            exit(2);
        }
    }
}

/// Runs each case twice for each of its calls: once with that call failing, and once with its kind failing from there on.
fn fail_each_call(cases: impl Iterator<Item = Case>) {
    let mut runs = BTreeMap::<Site, usize>::new();
    for mut case in cases {
        case.setup.concurrent = false;
        for faults in (0..).flat_map(|number| [Faults::At(number), Faults::From(number)]) {
            case.setup.faults = faults;
            let Some(site) = sandbox::run_or_exit(&case, "with a fault").first_fault else { break };
            *runs.entry(site).or_default() += 1;
        }
    }
    println!("{} runs, by the call that failed first: {runs:?}", runs.values().sum::<usize>());
    assert_eq!(runs.len(), Site::OpenOrClose as usize + 1, "some kind of call was never made");
}
