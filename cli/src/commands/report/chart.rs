//! Draws a series as SVG: a line for the median, in a band from the lowest to the highest.

use super::figures::Unit;
use super::spread::Spread;
use super::timeline::{Point, Series};
use maud::{Markup, html};

const WIDTH: f64 = 370.0;
const HEIGHT: f64 = 190.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 24.0;

/// A round distance, in the unit as it is shown, that cuts `0..=reach` into four parts at most.
fn tick_distance(reach: f64, unit: Unit) -> f64 {
    let least = reach / 4.0;
    let round = |base: f64| {
        let magnitude = base * 10f64.powf((least / base).log10().floor());
        [1.0, 2.0, 2.5, 5.0]
            .map(|factor| factor * magnitude)
            .into_iter()
            .find(|&step| step >= least)
            .unwrap_or(10.0 * magnitude)
    };
    match unit {
        Unit::Bytes => least.max(1.0).log2().ceil().exp2(),
        Unit::Count => round(1.0).ceil(),
        Unit::Seconds if least >= 3600.0 => round(3600.0),
        Unit::Seconds if least >= 60.0 => round(60.0),
        Unit::Seconds | Unit::Fraction => round(1.0),
    }
}

pub fn chart(series: &Series, x_unit: Unit) -> Markup {
    let highest =
        series.points.iter().filter_map(|point| point.across_ranks).map(|spread| spread.max).fold(0.0, f64::max);
    let x_reach = series.points.last().map_or(0.0, |point| point.at).max(1e-3);
    let y_step = tick_distance(if highest > 0.0 { highest } else { 1.0 }, series.unit);
    let y_ticks = (highest / y_step).ceil().max(1.0);
    let x_step = tick_distance(x_reach, x_unit);
    let x = |at: f64| LEFT + (RIGHT - LEFT) * at / x_reach;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (y_ticks * y_step);

    let trace = |points: &mut dyn Iterator<Item = &Point>, level: fn(Spread) -> f64| {
        let corners =
            points.filter_map(|point| Some(format!("{:.1},{:.1}", x(point.at), y(level(point.across_ranks?)))));
        corners.collect::<Vec<_>>().join(" ")
    };
    let stretches = series.points.split(|point| point.across_ranks.is_none()).filter(|stretch| !stretch.is_empty());
    let probe_width = (RIGHT - LEFT) / series.points.len() as f64;
    html! {
        figure {
            figcaption { (series.title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(series.title) {
                @for value in (0..=y_ticks as u32).map(|tick| f64::from(tick) * y_step) {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                    @if highest > 0.0 || value == 0.0 {
                        text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" { (series.unit.show(value)) }
                    }
                }
                @for at in (0..=(x_reach / x_step) as u32).map(|tick| f64::from(tick) * x_step) {
                    line x1=(x(at)) x2=(x(at)) y1=(BOTTOM) y2=(BOTTOM + 4.0) {}
                    text x=(x(at)) y=(BOTTOM + 17.0) text-anchor="middle" { (x_unit.show(at)) }
                }
                @for stretch in stretches {
                    path.band d={
                        "M" (trace(&mut stretch.iter(), |spread| spread.max))
                        " " (trace(&mut stretch.iter().rev(), |spread| spread.min)) "z"
                    } {}
                    // The empty last stroke makes a dot of a lone point.
                    path.median d={ "M" (trace(&mut stretch.iter(), |spread| spread.median)) "h0" } {}
                }
                @for point in &series.points {
                    @if let Some(spread) = point.across_ranks {
                        @let [min, median, max] = [spread.min, spread.median, spread.max].map(|value| series.unit.show(value));
                        rect.probe x=(format!("{:.1}", x(point.at) - probe_width / 2.0)) y=(TOP)
                            width=(format!("{probe_width:.1}")) height=(BOTTOM - TOP) {
                            title { (x_unit.show(point.at)) ": " (median) @if min != max { " (" (min) " to " (max) ")" } }
                        }
                    }
                }
            }
        }
    }
}
