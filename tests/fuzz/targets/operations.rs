//! The model test, with the fuzzer making every choice.
#![no_main]

use rdmalloc_model::script::{Case, Dice, Profile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let profile = Profile { steps: 300, io_uring_odds: 0, on_demand_odds: 5, forks: false, is_lean: false };
    let mut case = Case::draw(&mut Dice::Bytes(bytes), profile);
    // All inputs run in one process, and these two would outlast theirs.
    (case.setup.concurrent, case.setup.pages_stay) = (false, false);
    rdmalloc_model::world::run(&case);
});
