//! The model test's programs, one after another in one process whose heap is never emptied.

use rdmalloc_core::os::{KIB, MIB};
use rdmalloc_core::register;
use rdmalloc_model::outside::device;
use rdmalloc_model::script::{Case, Dice, Operation, Profile, Setup};
use rdmalloc_model::world;
use std::time::Instant;

/// Each figure, and how far its mean may rise beyond a tenth.
const FIGURES: [(&str, usize); 5] = [
    ("resident KiB", 4 * KIB),
    ("pinned KiB", KIB),
    ("mappings", 8),
    // Free runs under 32 MiB stay mapped, so it wanders by a few of those.
    ("address space of the heap, KiB", 96 * KIB),
    ("metadata KiB", KIB),
];

/// What the kernel lists in this process's rings. `VmPin` may leave it out, if the process can lock any amount.
fn pinned_bytes() -> usize {
    let files = std::fs::read_dir("/proc/self/fdinfo").unwrap();
    let text: String = files.filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok()).collect();
    text.lines().filter_map(|line| line.split_once(": 0x")?.1.split_once('/')?.1.parse::<usize>().ok()).sum()
}

fn sample() -> [usize; FIGURES.len()] {
    let read = |file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let (status, stats) = (read("status"), register::stats());
    let rss: usize = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    // The model's own records are in glibc's heap, and it keeps that of every domain that it has opened.
    // SAFETY: no preconditions.
    let resident = rss.saturating_sub(unsafe { libc::mallinfo2() }.arena / KIB);
    [resident, pinned_bytes() / KIB, read("maps").lines().count(), stats.mapped_bytes / KIB, stats.metadata_bytes / KIB]
}

pub fn run(seconds: u64) {
    assert!(device::has_io_uring(), "io_uring is absent or forbidden here");
    let profile = Profile { steps: 4000, io_uring_odds: 0, on_demand_odds: 5, forks: false, is_lean: false };
    let cases = (0..).map(|seed| Case::draw(&mut Dice::Seeded(seed), profile));
    let mut cases: Vec<_> = cases.filter(|case| case.setup.concurrent && case.steps.len() >= 500).take(12).collect();
    // A trim would hide growth.
    cases.iter_mut().for_each(|case| case.steps.retain(|step| !matches!(step.operation, Operation::Trim)));
    for step in cases.iter_mut().flat_map(|case| &mut case.steps) {
        if let Operation::Open { domain, spec } = &mut step.operation {
            spec.io_uring = *domain != 1;
        }
    }
    let (began, mut samples) = (Instant::now(), Vec::new());
    let rounds = cases.iter().cycle().take_while(|_| began.elapsed().as_secs() < seconds).map(|case| {
        samples.push(sample());
        case.steps.as_slice()
    });
    let outcome = world::run_rounds(Setup { concurrent: true, keep_bytes: 64 * MIB, ..Setup::default() }, rounds);
    println!("{} operations in {} rounds; means of each fifth of the run:", outcome.operations, samples.len());
    let fifth = samples.len() / 5 / cases.len() * cases.len();
    assert!(fifth > 0, "the run was too short");
    assert!(samples.iter().any(|sample| sample[1] > 0), "nothing was pinned");
    let is_flat = |(index, (name, slack)): (usize, &(&str, usize))| {
        let mean = |part: &[[usize; FIGURES.len()]]| part.iter().map(|sample| sample[index]).sum::<usize>() / fifth;
        let means: Vec<_> = samples.chunks_exact(fifth).take(5).map(mean).collect();
        println!("{name:32}{means:8?}");
        // The first fifth is the warm-up.
        means[4] <= means[1] + means[1] / 10 + slack
    };
    assert_eq!(FIGURES.iter().enumerate().map(is_flat).filter(|is_flat| !is_flat).count(), 0, "some figures rise");
}
