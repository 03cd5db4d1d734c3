//! Tells apart the runs that share a folder, and the ranks from the programs that ran beside them.

use super::process::Process;
use anyhow::{Context, Result};
use rdmalloc_core::os::launcher::is_shell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// The name of the job of a process whose launcher gives none.
pub const NO_JOB: &str = "local";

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

fn split(job: &str, mut processes: Vec<Process>) -> Vec<Run> {
    processes.sort_by_key(|process| (process.started_unix_ms, process.pid));
    let (ranked, unranked): (Vec<_>, Vec<_>) = processes.into_iter().partition(|p| p.rank.is_some());
    let mut runs: Vec<Run> = in_turn(ranked).into_iter().map(one_for_each_rank).collect();
    let launches = runs.len();
    for group in in_turn(unranked) {
        let (start, end) = lifetime(&group);
        // In a batch job they are the script's commands. Elsewhere, only those that ran beside ranks are their launcher.
        let is_helper_of = |run: &&mut Run| {
            let (run_start, run_end) = lifetime(&run.ranks);
            job != NO_JOB || (start <= run_end && run_start <= end)
        };
        let helped = runs[..launches].iter_mut().filter(is_helper_of).map(|run| run.helpers += group.len()).count();
        if helped == 0 {
            runs.push(without_shells(group));
        }
    }
    runs.sort_by_key(|run| lifetime(&run.ranks).0);
    for (index, run) in runs.iter_mut().enumerate() {
        run.name = if index == 0 { job.into() } else { format!("{job}#{}", index + 1) };
    }
    runs
}

fn lifetime(processes: &[Process]) -> (u64, u64) {
    let start = processes.iter().map(|process| process.started_unix_ms).min();
    (start.unwrap_or(0), processes.iter().map(Process::ended_unix_ms).max().unwrap_or(0))
}

/// Groups processes, which are in order of their start. A new run begins with a process that starts after all earlier
/// ones have ended, is no child of theirs, and repeats a rank or belongs to a job of another size.
fn in_turn(processes: Vec<Process>) -> Vec<Vec<Process>> {
    let mut groups: Vec<Vec<Process>> = Vec::new();
    let (mut ranks, mut pids, mut end) = (HashSet::new(), HashSet::new(), 0);
    for process in processes {
        let is_child = process.parent_pid.is_some_and(|parent| pids.contains(&(process.host.clone(), parent)));
        // Within one millisecond, only the parent tells a successor from a child.
        let is_later =
            process.started_unix_ms > end || (process.started_unix_ms == end && process.parent_pid.is_some());
        let is_resized = groups.last().is_some_and(|group| group[0].ranks != process.ranks);
        let is_next_run = is_later && (ranks.contains(&process.rank) || is_resized) && !is_child;
        if groups.is_empty() || is_next_run {
            groups.push(Vec::new());
            ranks.clear();
            pids.clear();
        }
        ranks.insert(process.rank);
        pids.insert((process.host.clone(), process.pid));
        end = end.max(process.ended_unix_ms());
        groups.last_mut().expect("a group has been begun").push(process);
    }
    groups
}

/// A wrapper script is not the program that the user asks about, and some shells end without a last sample.
fn without_shells(mut ranks: Vec<Process>) -> Run {
    let all = ranks.len();
    if !ranks.iter().all(|process| is_shell(&process.command)) {
        ranks.retain(|process| !is_shell(&process.command));
    }
    Run { name: String::new(), helpers: all - ranks.len(), ranks }
}

fn one_for_each_rank(mut ranks: Vec<Process>) -> Run {
    let all = ranks.len();
    ranks.sort_by_key(|process| (process.rank, Reverse((process.peak.resident_bytes, process.peak.live_bytes))));
    ranks.dedup_by_key(|process| process.rank);
    Run { name: String::new(), helpers: all - ranks.len(), ranks }
}
