//! Every figure of the cache suite, and its chart.

use super::Row;
use crate::report::{Bar, Chart, Panel, Table, number, with_spread};

/// What a scenario's `NAME=VALUE` is counted in.
fn unit(figure: &str) -> &str {
    match figure {
        "corrupt" => "corrupt sends",
        "growth" => "of them for growth",
        "us" => "µs a round",
        "malloc_ns" => "ns with malloc",
        "heap_ns" => "ns on the heap",
        "peak_mib" => "MiB at the peak",
        "trimmed_mib" => "MiB after trim",
        "pinned_regions" => "regions after trim",
        "resident_mib" => "MiB resident",
        other => other,
    }
}

pub fn figures(rows: &[Row]) -> Table {
    let mut table = Table::new("Each cache in each scenario", ["scenario", "cache", "figures"]);
    for row in rows {
        let describe = |(figure, _): &(String, f64)| {
            Some(format!("{} {}", with_spread(row.estimate(figure)?, number), unit(figure)))
        };
        let figures: Vec<_> = row.runs[0].0.iter().filter_map(describe).collect();
        table.row([row.scenario.name.into(), row.label.clone(), figures.join(", ")]);
    }
    table
}

const PANELS: [(&str, &str, &str); 6] = [
    ("hit1", "ns", "a warm acquire and release, ns"),
    ("hit2", "ns", "the same on two threads, ns"),
    ("netpipe", "registrations", "a new address each send, registrations"),
    ("hpl", "peak_mib", "three growing matrices, peak MiB"),
    ("churn", "us", "allocate, register and free, µs a round"),
    ("churn", "registrations", "the same, registrations"),
];

pub fn chart(rows: &[Row], machine: &str) -> Option<Chart> {
    let panel = |(scenario, figure, title): (&str, &str, &str)| {
        let bar = |row: &Row| {
            Some(Bar { label: row.label.clone(), estimate: row.estimate(figure)?, ours: row.heap.is_ours() })
        };
        let bars = rows.iter().filter(|row| row.scenario.name == scenario).filter_map(bar).collect();
        Panel { title: format!("{scenario}: {title}"), bars, format: number }
    };
    let panels: Vec<_> = PANELS.into_iter().map(panel).filter(|panel| !panel.bars.is_empty()).collect();
    (!panels.is_empty()).then(|| Chart {
        file: "cache.svg",
        title: "Registration caches on io_uring (shorter is better)",
        note: format!("{}.", machine.replace('`', "")),
        panels,
    })
}
