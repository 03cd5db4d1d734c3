//! Advice, each piece with the figures that support it.

use super::figures::hit_rate;
use super::folder::Skipped;
use super::process::Process;
use super::runs::Run;
use crate::problem::RAISE_MEMLOCK;
use crate::terminal::units::{MIB, a_few, byte_limit, bytes, count, percent, several};
use serde::Serialize;
use std::collections::BTreeSet;

pub const NONE: &str = "These figures call for no change.";

#[derive(Serialize)]
pub struct Advice {
    /// A name for scripts.
    pub kind: &'static str,
    pub finding: String,
    pub cure: String,
}

struct Rule {
    kind: &'static str,
    /// How badly a rank is affected, if it is.
    severity: fn(&Process) -> Option<f64>,
    /// What happened, to follow "On 3 of 64 ranks, ".
    finding: &'static str,
    /// The worst rank's figures, to follow its name.
    evidence: fn(&Process) -> String,
    cure: fn(&Process) -> &'static str,
}

const RULES: &[Rule] = &[
    Rule {
        kind: "unfinished",
        severity: |p| (!p.finished).then_some(p.peak.resident_bytes as f64),
        finding: "the program was killed, crashed or is still running",
        evidence: |p| format!("had reached {} resident", bytes(p.peak.resident_bytes as f64)),
        cure: |_| "The figures end at the last sample. If the job was killed, compare them with its memory limit.",
    },
    Rule {
        kind: "stranded",
        severity: |p| positive(p.latest.stranded_bytes),
        finding: "deregistration failed",
        evidence: |p| format!("holds {} that cannot be reused", bytes(p.latest.stranded_bytes as f64)),
        cure: |_| "Look for a memory window that is still bound, or for a device error in dmesg.",
    },
    Rule {
        kind: "refused",
        severity: |p| positive(p.latest.failed_registrations),
        finding: "the device refused registrations",
        evidence: |p| {
            let (refused, limit) = (count(p.latest.failed_registrations as f64), byte_limit(p.limits.memlock_bytes));
            format!("met {refused} refusals, with RLIMIT_MEMLOCK {limit}")
        },
        cure: |p| match p.limits.memlock_bytes {
            Some(_) => RAISE_MEMLOCK,
            None => "`rdmalloc doctor` on that host shows the device's limits. Set RDMALLOC_MAX_REGIONS below them.",
        },
    },
    Rule {
        kind: "byte-budget",
        severity: |p| thrashing(p).filter(|_| near(p.peak.pinned_bytes, p.byte_budget())),
        finding: "the budget for pinned memory causes evictions",
        evidence: |p| {
            let (pinned, budget) = (bytes(p.peak.pinned_bytes as f64), byte_limit(p.byte_budget()));
            format!("{}, and pinned {pinned} of its {budget}", evictions(p))
        },
        cure: |p| match (p.byte_budget(), p.limits.memlock_bytes) {
            (Some(budget), Some(memlock)) if budget >= memlock / 2 => RAISE_MEMLOCK,
            (budget, _) if budget == p.limits.max_bytes => "Raise RDMALLOC_MAX_BYTES.",
            _ => "Raise RDMALLOC_TOTAL_BYTES.",
        },
    },
    Rule {
        kind: "region-budget",
        severity: |p| thrashing(p).filter(|_| near(p.peak.regions, p.limits.max_regions)),
        finding: "the budget for regions causes evictions",
        evidence: |p| format!("{}, and held {} regions", evictions(p), count(p.peak.regions as f64)),
        cure: |_| "Raise RDMALLOC_MAX_REGIONS.",
    },
    Rule {
        kind: "evictions",
        severity: |p| {
            let at_budget = near(p.peak.pinned_bytes, p.byte_budget()) || near(p.peak.regions, p.limits.max_regions);
            thrashing(p).filter(|_| !at_budget && p.latest.failed_registrations == 0)
        },
        finding: "regions are evicted though the process's budget was not seen full",
        evidence: evictions,
        cure: |_| "Look at the max_bytes, max_regions and idle time of the program's own domains.",
    },
    Rule {
        kind: "revoke",
        severity: |p| {
            let revokes = p.settings.get("RDMALLOC_REUSE").is_none_or(|policy| policy != "keep");
            let misses = own_hit_rate(p) < 0.9 && p.latest.misses >= 100 && thrashing(p).is_none();
            Some(registering_share(p)).filter(|&share| share >= 0.02 && misses && revokes)
        },
        finding: "registering takes time, and evictions are not the cause",
        evidence: |p| {
            format!(
                "spent {} of its time on it, at a hit rate of {}",
                percent(registering_share(p)),
                percent(own_hit_rate(p))
            )
        },
        cure: |_| {
            "If its buffers are freed and allocated again, RDMALLOC_REUSE=keep leaves them registered; a peer's old key \
             then stays valid. Buffers on a stack or in the program's own mappings are registered each time."
        },
    },
    Rule {
        kind: "waiting",
        severity: |p| large_share(p.peak.waiting_bytes, p),
        finding: "much freed memory waits for a lease or a deregistration",
        evidence: |p| format!("held back up to {}", bytes(p.peak.waiting_bytes as f64)),
        cure: |p| match is_held_by_stack(p.peak.waiting_bytes, p) {
            true => BOUND_THE_STACK,
            false => "Release leases sooner, and call rdmalloc_domain_progress on domains opened with RDMALLOC_DEFER.",
        },
    },
    Rule {
        kind: "kept",
        severity: |p| large_share(p.peak.kept_bytes, p),
        finding: "much freed memory is kept",
        evidence: |p| format!("kept up to {}", bytes(p.peak.kept_bytes as f64)),
        cure: |p| match is_held_by_stack(p.peak.kept_bytes, p) {
            true => BOUND_THE_STACK,
            false => {
                "If memory is short, lower RDMALLOC_KEEP_BYTES, and look for a mallopt call that forbids trimming."
            }
        },
    },
    Rule {
        kind: "foreign-frees",
        severity: |p| positive(p.latest.foreign_frees),
        finding: "free was given pointers from another allocator",
        evidence: |p| format!("did so {} times", count(p.latest.foreign_frees as f64)),
        cure: |_| "Look for a plug-in that is loaded with RTLD_DEEPBIND.",
    },
];

const BOUND_THE_STACK: &str = "The MPI library's own cache still has it registered, and it stays until that cache lets \
    go. Over libfabric, `UCX_MEM_EVENTS=n` lets that cache hear rdmalloc ask. Otherwise bound it, with \
    `FI_MR_CACHE_MAX_SIZE` or `UCX_RCACHE_MAX_SIZE`.";

/// Whether the stack's regions can explain this much freed memory. Those that our cache served count as ours.
fn is_held_by_stack(freed: u64, process: &Process) -> bool {
    let served = if process.mode() == Some("cache") { process.peak.pinned_bytes } else { 0 };
    let pinned = process.peak.foreign_pinned_bytes.map(|own| own.saturating_add(served));
    process.peak.foreign_regions > 0 && pinned.is_none_or(|pinned| pinned >= freed / 2)
}

fn positive(counter: u64) -> Option<f64> {
    (counter > 0).then_some(counter as f64)
}

/// Whole regions are evicted, so a full budget is seldom met exactly.
fn near(peak: u64, budget: Option<u64>) -> bool {
    budget.is_some_and(|budget| peak as f64 >= 0.7 * budget as f64)
}

/// The evictions, where there are enough to explain a good part of the misses.
fn thrashing(process: &Process) -> Option<f64> {
    let evictions = process.latest.evictions;
    (evictions >= 20 && evictions >= process.latest.misses / 4 && own_hit_rate(process) < 0.99)
        .then_some(evictions as f64)
}

fn evictions(process: &Process) -> String {
    let (evictions, rate) = (count(process.latest.evictions as f64), percent(own_hit_rate(process)));
    format!("evicted {evictions} regions, at a hit rate of {rate}")
}

fn own_hit_rate(process: &Process) -> f64 {
    hit_rate(process.latest.hits as f64, process.latest.misses as f64).unwrap_or(1.0)
}

fn registering_share(process: &Process) -> f64 {
    process.backend_seconds() / process.seconds().max(1e-3)
}

fn large_share(part: u64, process: &Process) -> Option<f64> {
    Some(part as f64).filter(|&part| part >= (256.0 * MIB).max(process.peak.resident_bytes as f64 / 4.0))
}

pub fn advise(run: &Run, skipped: &[Skipped]) -> Vec<Advice> {
    absent_ranks(run, skipped).into_iter().chain(RULES.iter().filter_map(|rule| apply(rule, &run.ranks))).collect()
}

fn apply(rule: &Rule, ranks: &[Process]) -> Option<Advice> {
    let affected: Vec<_> = ranks.iter().filter_map(|rank| Some(((rule.severity)(rank)?, rank))).collect();
    let &(_, worst) = affected.iter().rev().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (noun, name) = match worst.rank {
        Some(rank) => ("rank", format!("Rank {rank}")),
        None => ("process", format!("Process {}", worst.pid)),
    };
    let extent = format!("{} of {}", count(affected.len() as f64), several(ranks.len(), noun));
    let finding = format!("In {extent}, {}. {name} on {} {}.", rule.finding, worst.host, (rule.evidence)(worst));
    Some(Advice { kind: rule.kind, finding, cure: (rule.cure)(worst).into() })
}

/// The ranks that have no file, and those whose file cannot be read.
fn absent_ranks(run: &Run, skipped: &[Skipped]) -> Vec<Advice> {
    let expected = run.ranks.iter().filter_map(|rank| rank.ranks).max().unwrap_or(0);
    let present: BTreeSet<u32> =
        run.ranks.iter().filter_map(|rank| rank.rank).filter(|&rank| rank < expected).collect();
    if present.is_empty() {
        return Vec::new();
    }
    let named = skipped.iter().filter_map(|file| file.rank_in(run.ranks[0].job.as_deref()));
    let unreadable: BTreeSet<u32> = named.filter(|rank| *rank < expected && !present.contains(rank)).collect();
    let missing = (0..expected).filter(|rank| !present.contains(rank) && !unreadable.contains(rank));
    let advice = |kind, what: &str, number: usize, ranks: &mut dyn Iterator<Item = u32>, cure: &str| {
        let extent = format!("{} of {}", count(number as f64), several(expected as usize, "rank"));
        (number > 0).then(|| Advice {
            kind,
            finding: format!("{what} {extent}: {}.", a_few(number, ranks)),
            cure: cure.into(),
        })
    };
    let missing = advice(
        "missing",
        "There is no file for",
        expected as usize - present.len() - unreadable.len(),
        &mut { missing },
        "Check that every host can write the folder, and that the launcher passes the settings on.",
    );
    let unreadable = advice(
        "unreadable",
        "The file is cut short or damaged for",
        unreadable.len(),
        &mut unreadable.iter().copied(),
        "rdmalloc replaces a file whole, so look for an unfinished copy, a full disk or a node that crashed.",
    );
    missing.into_iter().chain(unreadable).collect()
}
