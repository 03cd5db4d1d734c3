//! The report as one page, with no script and nothing to fetch. `maud` escapes every value.

use super::chart::chart;
use super::figures::Unit;
use super::summary::{Grid, Summary};
use super::{SKIPPED_FILES_NAMED, advice};
use crate::terminal::units::several;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn render(summary: &Summary, list_ranks: bool) -> Markup {
    let many = summary.ranks.len() > 1;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "rdmalloc: job " (summary.job) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Job " (summary.job) }
                p.quiet { (summary.headline()) }
                h2 { "Advice" }
                @for advice in &summary.advice {
                    div.advice { p { (advice.finding) } p.quiet { (with_code(&advice.cure)) } }
                }
                @if summary.advice.is_empty() { p { (advice::NONE) } }
                h2 { "Over time" }
                @if many {
                    p.quiet { "The line is the median " (summary.noun()) ". The band runs from the lowest to the highest." }
                }
                div.charts {
                    @for series in summary.over_time.iter().filter(|series| series.has_news()) { (chart(series, Unit::Seconds)) }
                    @if many { (chart(&summary.over_ranks, Unit::Count)) }
                }
                h2 { @if many { "Across " (several(summary.ranks.len(), summary.noun())) } @else { "Figures" } }
                (table(&summary.overview()))
                @if !summary.standouts.is_empty() {
                    h2 { "Far from the median" }
                    (table(&summary.standouts_grid()))
                }
                @if list_ranks && many { h2 { "Each " (summary.noun()) } (table(&summary.ranks_grid())) }
                @if !summary.skipped.is_empty() {
                    h2 { (several(summary.skipped.len(), "file")) " skipped" }
                    ul { @for file in summary.skipped.iter().take(SKIPPED_FILES_NAMED) { li { (file.name) ": " (file.reason) } } }
                }
                footer.quiet {
                    @for note in summary.notes() { p { (note) } }
                    p { "Made by rdmalloc " (env!("CARGO_PKG_VERSION")) "." }
                }
            }
        }
    }
}

fn table(grid: &Grid) -> Markup {
    html! {
        div.scrolls {
            table {
                thead { tr {
                    @for (column, heading) in grid.headings.iter().enumerate() {
                        th.figure[column >= grid.name_columns] { (heading) }
                    }
                } }
                tbody { @for row in &grid.rows {
                    tr {
                        @for (column, cell) in row.iter().enumerate() { td.figure[column >= grid.name_columns] { (cell) } }
                    }
                } }
            }
        }
    }
}

/// Sets what stands between backquotes as code.
fn with_code(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
