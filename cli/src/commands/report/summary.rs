//! All that a report says, in the shape of its JSON.

use super::advice::{Advice, advise};
use super::figures::{FIGURES, Figure, Unit};
use super::folder::Skipped;
use super::process::Process;
use super::runs::Run;
use super::spread::Spread;
use super::standouts::Standouts;
use super::timeline::{self, Series};
use crate::terminal::units::{a_few, seconds, several};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub job: &'a str,
    pub commands: BTreeSet<&'a str>,
    /// The values of `RDMALLOC_VERBS`.
    pub modes: BTreeSet<&'a str>,
    pub hosts: usize,
    pub seconds: f64,
    pub figures: BTreeMap<&'static str, Option<Overall>>,
    pub standouts: Vec<Standouts<'a>>,
    pub advice: Vec<Advice>,
    pub ranks: Vec<Rank<'a>>,
    pub over_time: Vec<Series>,
    #[serde(skip)]
    pub over_ranks: Series,
    pub helper_processes: usize,
    pub other_jobs: Vec<String>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Overall {
    #[serde(flatten)]
    spread: Spread,
    total: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Identity<'a> {
    rank: Option<u32>,
    host: &'a str,
    pid: u32,
    command: &'a str,
}

#[derive(Serialize)]
pub struct Rank<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    finished: bool,
    #[serde(flatten)]
    figures: BTreeMap<&'static str, Option<f64>>,
}

/// A table, for the terminal or the page.
pub struct Grid {
    pub name_columns: usize,
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl<'a> Identity<'a> {
    fn of(process: &'a Process) -> Self {
        Self { rank: process.rank, host: &process.host, pid: process.pid, command: &process.command }
    }

    fn cells(&self) -> [String; 2] {
        [
            self.rank.map_or_else(|| format!("{} ({})", self.command, self.pid), |rank| rank.to_string()),
            self.host.into(),
        ]
    }
}

impl<'a> Summary<'a> {
    pub fn new(run: &'a Run, other_jobs: Vec<String>, skipped: Vec<Skipped>) -> Self {
        let ranks = &run.ranks[..];
        let rank = |process| Rank {
            identity: Identity::of(process),
            finished: process.finished,
            figures: FIGURES.iter().map(|figure| (figure.key, (figure.of)(process))).collect(),
        };
        Self {
            job: &run.name,
            commands: ranks.iter().map(|rank| rank.command.as_str()).collect(),
            modes: ranks.iter().filter_map(Process::mode).collect(),
            hosts: ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len(),
            seconds: ranks.iter().map(Process::seconds).fold(0.0, f64::max),
            standouts: FIGURES.iter().filter_map(|figure| Standouts::find(figure, ranks)).collect(),
            figures: FIGURES.iter().map(|figure| (figure.key, overall(figure, ranks))).collect(),
            advice: advise(run, &skipped),
            ranks: ranks.iter().map(rank).collect(),
            over_time: timeline::over_time(ranks),
            over_ranks: timeline::over_ranks(ranks),
            helper_processes: run.helpers,
            other_jobs,
            skipped,
        }
    }

    /// "rank", or "process" where no launcher gave ranks.
    pub fn noun(&self) -> &'static str {
        if self.ranks[0].identity.rank.is_some() { "rank" } else { "process" }
    }

    pub fn headline(&self) -> String {
        let (ranks, hosts) = (several(self.ranks.len(), self.noun()), several(self.hosts, "host"));
        let (commands, time) = (a_few(self.commands.len(), &self.commands), seconds(self.seconds));
        let mode = if self.modes.is_empty() {
            String::new()
        } else {
            format!(", in {} mode", a_few(self.modes.len(), &self.modes))
        };
        format!("{ranks} of {commands} on {hosts}, for {time}{mode}")
    }

    /// Leaves out what no rank has, such as a hit rate in watch mode. That nothing is kept or waiting is news, though.
    fn shown_figures(&self) -> impl Iterator<Item = &'static Figure> {
        FIGURES.iter().filter(|figure| {
            let is_memory = figure.unit == Unit::Bytes && figure.tells_ranks_apart();
            self.figures[figure.key]
                .is_some_and(|all| all.spread.max > 0.0 || is_memory || figure.unit == Unit::Fraction)
        })
    }

    /// What the report leaves out.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.helper_processes > 0 {
            let helpers = several(self.helper_processes, "process");
            notes.push(format!("Left out: {helpers} with no rank, or smaller than another of the same rank."));
        }
        if !self.other_jobs.is_empty() {
            notes.push(format!(
                "Other jobs in the folder, for --job: {}.",
                a_few(self.other_jobs.len(), self.other_jobs.iter().rev())
            ));
        }
        notes
    }

    /// For a single process, only its own values.
    pub fn overview(&self) -> Grid {
        let columns = if self.ranks.len() > 1 { 4 } else { 1 };
        let row = |figure: &Figure| {
            let cells = self.figures[figure.key].map_or([None; 4], |Overall { spread, total }| {
                [Some(spread.min), Some(spread.median), Some(spread.max), total]
            });
            [figure.label.into()]
                .into_iter()
                .chain(cells.map(|value| figure.show(value)).into_iter().take(columns))
                .collect()
        };
        let headings = if columns > 1 { vec!["", "lowest", "median", "highest", "all together"] } else { vec!["", ""] };
        Grid { name_columns: 1, headings, rows: self.shown_figures().map(row).collect() }
    }

    pub fn standouts_grid(&self) -> Grid {
        let number = if self.noun() == "rank" { "rank" } else { "pid" };
        let rows = self.standouts.iter().map(|standouts| standouts.cells(number)).collect();
        Grid { name_columns: 4, headings: vec!["standing out in", number, "host", "the worst", "median"], rows }
    }

    pub fn ranks_grid(&self) -> Grid {
        let columns = || self.shown_figures().filter(|figure| figure.tells_ranks_apart());
        let row = |rank: &Rank| {
            let figures = columns().map(|figure| figure.show(rank.figures[figure.key]));
            rank.identity.cells().into_iter().chain(figures).collect()
        };
        let headings = [self.noun(), "host"].into_iter().chain(columns().map(|figure| figure.label)).collect();
        Grid { name_columns: 2, headings, rows: self.ranks.iter().map(row).collect() }
    }
}

fn overall(figure: &Figure, ranks: &[Process]) -> Option<Overall> {
    let values = || ranks.iter().filter_map(figure.of);
    let total = if figure.unit == Unit::Fraction {
        let sum = |counter: fn(&Process) -> u64| ranks.iter().map(|rank| counter(rank) as f64).sum();
        super::figures::hit_rate(sum(|rank| rank.latest.hits), sum(|rank| rank.latest.misses))
    } else {
        Some(values().sum())
    };
    Some(Overall { spread: Spread::of(values())?, total })
}
