//! Tells apart the runs that share a folder, and the ranks from the programs that ran beside them.

use super::process::Process;
use anyhow::{Context, Result};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// The name of the job of a process whose launcher gives none.
const NO_JOB: &str = "local";

pub struct Run {
    /// The job, with `#2` and so on where one job ran several programs in turn.
    pub name: String,
    /// One process for each rank, in order. Without a launcher, every process.
    pub ranks: Vec<Process>,
    /// Launchers, wrapper scripts and children, which inherit the settings.
    pub helpers: usize,
}

/// Returns the run that is called `wanted`, or else the latest, and the names of the others.
pub fn choose(processes: Vec<Process>, wanted: Option<&str>) -> Result<(Run, Vec<String>)> {
    let mut jobs: BTreeMap<String, Vec<Process>> = BTreeMap::new();
    for process in processes {
        jobs.entry(process.job.clone().unwrap_or(NO_JOB.into())).or_default().push(process);
    }
    let mut runs: Vec<Run> = jobs.into_iter().flat_map(|(job, processes)| split(&job, processes)).collect();
    // A batch script's own commands come before and after its ranks, and are not what the user is asking about.
    runs.sort_by_cached_key(|run| (run.ranks[0].rank.is_some(), run.ranks.iter().map(|p| p.started_unix_ms).min()));
    let mut names: Vec<_> = runs.iter().map(|run| run.name.clone()).collect();
    let chosen = names
        .iter()
        .rposition(|name| wanted.is_none_or(|wanted| wanted == name))
        .with_context(|| format!("there is no job {}; the folder holds {}", wanted.unwrap_or(""), names.join(", ")))?;
    names.remove(chosen);
    Ok((runs.swap_remove(chosen), names))
}

/// A new run begins when a rank starts again after all earlier ones have ended.
fn split(job: &str, processes: Vec<Process>) -> Vec<Run> {
    let (mut ranked, mut unranked): (Vec<_>, Vec<_>) = processes.into_iter().partition(|p| p.rank.is_some());
    if ranked.is_empty() {
        unranked.sort_by_key(|process| (process.started_unix_ms, process.pid));
        return vec![Run { name: job.into(), ranks: unranked, helpers: 0 }];
    }
    ranked.sort_by_key(|process| process.started_unix_ms);
    let mut groups = vec![Vec::new()];
    let (mut seen, mut end) = (HashSet::new(), 0);
    for process in ranked {
        if process.started_unix_ms > end && seen.contains(&process.rank) {
            groups.push(Vec::new());
            seen.clear();
        }
        seen.insert(process.rank);
        end = end.max(process.ended_unix_ms());
        groups.last_mut().expect("there is a first group").push(process);
    }
    let run = |(index, mut ranks): (usize, Vec<Process>)| {
        let all = ranks.len();
        ranks.sort_by_key(|process| (process.rank, Reverse((process.peak.resident_bytes, process.peak.live_bytes))));
        ranks.dedup_by_key(|process| process.rank);
        let name = if index == 0 { job.into() } else { format!("{job}#{}", index + 1) };
        Run { name, helpers: all - ranks.len() + unranked.len(), ranks }
    };
    groups.into_iter().enumerate().map(run).collect()
}
