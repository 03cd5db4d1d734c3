//! Runs the cases of successive seeds, and prints the first that fails, shrunk.

use rdmalloc_model::outside::device;
use rdmalloc_model::sandbox;
use rdmalloc_model::script::{Case, Dice, Profile};
use std::collections::HashMap;
use std::process::exit;
use std::time::Instant;

/// Each argument, and its default.
const ARGUMENTS: [(&str, u64); 12] = [
    ("seed", 1),
    ("cases", u64::MAX),
    ("operations", u64::MAX),
    ("seconds", u64::MAX),
    ("steps", 20_000),
    ("io_uring_odds", 8),
    ("on_demand_odds", 5),
    ("validated_percent", 25),
    ("lean", 0),
    ("peers_odds", 2),
    ("adopting_odds", 3),
    ("pools_odds", 2),
];

fn arguments() -> HashMap<&'static str, u64> {
    let mut values = HashMap::from(ARGUMENTS);
    for argument in std::env::args().skip(1) {
        let parsed =
            argument.split_once('=').and_then(|(name, value)| Some((values.get_mut(name)?, value.parse().ok()?)));
        let Some((place, value)) = parsed else {
            eprintln!("{argument} is not NAME=NUMBER; the names and their defaults are {ARGUMENTS:?}");
            exit(2);
        };
        *place = value;
    }
    values
}

fn main() {
    let (given, began) = (arguments(), Instant::now());
    let profile = Profile {
        steps: given["steps"] as usize,
        io_uring_odds: given["io_uring_odds"] as usize,
        on_demand_odds: given["on_demand_odds"] as usize,
        forks: true,
        is_lean: given["lean"] != 0,
    };
    if profile.io_uring_odds != 0 && !device::has_io_uring() {
        eprintln!("io_uring is absent or forbidden here; io_uring_odds=0 runs without it");
        exit(77);
    }
    let [mut cases, mut operations, mut concurrent, mut validated, mut hits, mut registrations, mut transfers] = [0; _];
    while cases < given["cases"] && operations < given["operations"] && began.elapsed().as_secs() < given["seconds"] {
        let seed = given["seed"] + cases;
        let mut case = Case::draw(&mut Dice::Seeded(seed), profile);
        if given["peers_odds"] != 0 && seed % given["peers_odds"] == 0 {
            case = case.with_peers(&mut Dice::Seeded(!seed));
        }
        if given["adopting_odds"] != 0 && seed % given["adopting_odds"] == 0 {
            case = case.with_adopting(&mut Dice::Seeded(seed.rotate_left(32)));
        }
        // Half of these seeds have peers too.
        if given["pools_odds"] != 0 && seed / 2 % given["pools_odds"] == 0 {
            case = case.with_pools(&mut Dice::Seeded(seed.rotate_left(16)));
        }
        // A step makes a few calls at most, so the share is never less than was asked.
        case.setup.validates =
            100 * validated < given["validated_percent"] * (operations + 4 * case.steps.len() as u64);
        let percent = if case.setup.validates { 100 } else { 0 };
        let again = ["steps", "io_uring_odds", "on_demand_odds", "lean", "peers_odds", "adopting_odds", "pools_odds"]
            .map(|name| format!("{name}={}", given[name]))
            .join(" ");
        let outcome = sandbox::run_or_exit(&case, &format!("seed={seed} cases=1 {again} validated_percent={percent}"));
        cases += 1;
        operations += outcome.operations;
        concurrent += if case.setup.concurrent { outcome.operations } else { 0 };
        validated += if case.setup.validates { outcome.operations } else { 0 };
        hits += outcome.counters.hits;
        registrations += outcome.counters.registrations;
        transfers += outcome.transfers;
    }
    println!(
        "seeds {} to {}: {operations} operations, {concurrent} of them on threads that ran at once, \
         {validated} under the validators; \
         {hits} hits, {registrations} registrations, {transfers} reads through io_uring's keys",
        given["seed"],
        given["seed"] + cases - 1,
    );
}
