//! Each of rdmalloc's figures beside its peer and its target.

use super::Row;
use super::scenarios::{EMPTY, KEEP, MALLOPT, MALLOPT_ON_OURS, NO_CACHE, REVOKE, Setup, UCX, UCX_ON_GPERFTOOLS};
use super::summary::unit;
use crate::launch::Allocator;
use crate::report::{Table, number, ratio, verdict};
use Beside::{OwnFigure, OwnScenario, Peer};
use Limit::{AtMost, EmptyPlus, Exactly, Times, Unset};

#[derive(Clone, Copy)]
enum Beside {
    Peer(Setup),
    /// The same setup's figure in another scenario.
    OwnScenario(&'static str),
    /// Another figure of the same run.
    OwnFigure(&'static str),
}

#[derive(Clone, Copy)]
enum Limit {
    Unset,
    AtMost(f64),
    Exactly(f64),
    /// At most this many times the figure that it stands beside.
    Times(f64),
    /// At most this much above the empty library.
    EmptyPlus(f64),
}

/// The scenario, the figure, rdmalloc's setups, what they are compared with, what they must reach, and the aim.
type Target = (&'static str, &'static str, &'static [Setup], Beside, Limit, Limit);

const BOTH: &[Setup] = &[KEEP, REVOKE];
const TARGETS: [Target; 17] = [
    ("hit1", "ns", BOTH, Peer(UCX), Times(0.3), EmptyPlus(1.0)),
    ("hit2", "ns", BOTH, OwnScenario("hit1"), Times(1.5), Times(1.05)),
    ("netpipe", "registrations", BOTH, Peer(UCX), AtMost(12.0), AtMost(6.0)),
    ("hpl", "peak_mib", BOTH, Peer(MALLOPT), AtMost(790.0), AtMost(730.0)),
    ("hpl", "peak_mib", &[MALLOPT_ON_OURS], Peer(MALLOPT), AtMost(800.0), Unset),
    ("hpl", "trimmed_mib", BOTH, Peer(MALLOPT), AtMost(32.0), Unset),
    ("hpl", "pinned_regions", BOTH, Peer(MALLOPT), Exactly(0.0), Unset),
    ("churn", "registrations", &[KEEP], Peer(UCX_ON_GPERFTOOLS), AtMost(60.0), AtMost(20.0)),
    ("churn", "us", &[KEEP], Peer(UCX_ON_GPERFTOOLS), Times(0.8), Times(0.5)),
    ("churn", "peak_mib", &[KEEP], Peer(UCX_ON_GPERFTOOLS), Times(1.25), Unset),
    ("churn", "registrations", &[REVOKE], Peer(NO_CACHE), Exactly(2000.0), Unset),
    ("churn", "us", &[REVOKE], Peer(NO_CACHE), Times(0.5), Times(0.2)),
    ("sparse", "resident_mib", BOTH, Peer(UCX), AtMost(16.0), AtMost(4.0)),
    ("hit-100k", "ns", &[REVOKE], OwnScenario("hit-1k"), Unset, Unset),
    ("evict-100k", "ns", &[REVOKE], OwnScenario("evict-1k"), Unset, Unset),
    ("pool1", "ns", &[REVOKE], OwnFigure("malloc_ns"), Unset, Unset),
    ("pool2", "ns", &[REVOKE], OwnFigure("malloc_ns"), Unset, Unset),
];

impl Limit {
    /// Its text, and whether `value` is within it. `None` if it is unset, or rests on a row that did not run.
    fn judge(self, value: f64, beside: Option<f64>, empty: Option<f64>) -> Option<(String, bool)> {
        Some(match self {
            Unset => return None,
            AtMost(most) => (number(most), value <= most),
            Exactly(only) => (format!("exactly {only}"), value == only),
            Times(factor) => (format!("{factor}×"), value <= factor * beside?),
            EmptyPlus(more) => (format!("{} (empty library + {more})", number(empty? + more)), value <= empty? + more),
        })
    }
}

pub fn table(rows: &[Row], ours: &Allocator) -> Table {
    let median = |scenario: &str, setup: Setup, figure: &str| {
        let on_heap = |row: &Row| setup.heap.is_some() || row.heap.name == ours.name;
        let row = rows.iter().find(|row| row.scenario.name == scenario && row.setup == setup && on_heap(row))?;
        Some(row.estimate(figure)?.value)
    };
    let heading = ["scenario", "figure", &ours.name, "beside", "ratio", "must reach", "aim", "result"];
    let mut table = Table::new(format!("Targets for {}", ours.name), heading);
    for (scenario, figure, setups, beside, must, aim) in TARGETS {
        for &setup in setups {
            let Some(value) = median(scenario, setup, figure) else { continue };
            let (other, whose) = match beside {
                Peer(peer) => (median(scenario, peer, figure), peer.label),
                OwnScenario(name) => (median(name, setup, figure), name),
                OwnFigure(name) => (median(scenario, setup, name), unit(name)),
            };
            let [must, aim] = [must, aim].map(|limit| limit.judge(value, other, median(scenario, EMPTY, figure)));
            let result = must.as_ref().map(|must| verdict(must.1, aim.as_ref().is_some_and(|aim| aim.1)));
            table.row([
                format!("{scenario}, {}", setup.label),
                unit(figure).into(),
                number(value),
                other.map(|other| format!("{} {whose}", number(other))).unwrap_or_default(),
                other.filter(|&other| other > 0.0).map(|other| ratio(value / other)).unwrap_or_default(),
                must.unwrap_or_default().0,
                aim.unwrap_or_default().0,
                result.unwrap_or_default().into(),
            ]);
        }
    }
    table
}
