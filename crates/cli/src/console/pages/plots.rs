//! The plots of rate, errors and latency, as SVG.

use super::parts::{latency, rate};
use crate::console::history::{History, LATELY, Traffic};
use maud::{Markup, html};
use std::time::{Duration, Instant};

/// Of a plot's coordinates. The browser stretches it to the room that it has.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 100.0;
/// Samples further apart than this are not joined.
const LONGEST_STEP: Duration = Duration::from_secs(10);

type Series = [(Duration, Traffic)];

struct Line {
    /// Its class in the style sheet.
    class: &'static str,
    name: &'static str,
    value: fn(&Traffic) -> Option<f64>,
}

/// For one module, or else the whole mesh.
pub(super) fn traffic(history: &History, module: Option<&str>) -> Markup {
    let now = Instant::now();
    let (series, lately) = (history.series(module, now), history.lately(module, now));

    let calls = [Line { class: "calls", name: "", value: |traffic| Some(traffic.rate) }];
    let errors = [Line { class: "errors", name: "", value: |traffic| Some(traffic.error_rate) }];
    let times = [
        Line { class: "mean", name: "mean", value: Traffic::mean_ms },
        Line { class: "tail", name: "95th percentile", value: Traffic::p95_ms },
    ];
    html! {
        div.plots {
            (plot("Calls per second", &rate(lately.rate), &series, &calls, rate))
            (plot("Errors per second", &rate(lately.error_rate), &series, &errors, rate))
            (plot("Latency", &latency(lately.mean_ms()), &series, &times, crate::calls::duration))
        }
    }
}

fn plot(title: &str, headline: &str, series: &Series, lines: &[Line], label: fn(f64) -> String) -> Markup {
    let values = lines.iter().flat_map(|line| series.iter().filter_map(|(_, traffic)| (line.value)(traffic)));
    let peak = values.fold(0.0, f64::max);
    let top = round_up(peak);
    let minutes = series.first().map_or(1.0, |(age, _)| (age.as_secs_f64() / 60.0).ceil().max(1.0));

    html! {
        figure.card.plot {
            figcaption {
                span { (title) }
                strong title={ "The mean of the last " (LATELY.as_secs()) " seconds" } { (headline) }
            }
            div.canvas {
                span.top { (label(top)) }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (title) " over " (minutes) " min; the peak is " (label(peak)) } {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @for line in lines { path.line.(line.class) d=(path(series, line, minutes * 60.0, top)) {} }
                }
            }
            div.axis {
                span { (minutes) " min ago" }
                @for line in lines.iter().filter(|line| !line.name.is_empty()) { span.key.(line.class) { (line.name) } }
                span { "now" }
            }
        }
    }
}

/// `seconds` is the age at the left edge, and `top` the value at the upper one.
fn path(series: &Series, line: &Line, seconds: f64, top: f64) -> String {
    let mut path = String::new();
    let mut previous_age = None::<Duration>;
    for (age, traffic) in series {
        let Some(value) = (line.value)(traffic) else {
            previous_age = None;
            continue;
        };

        let (x, y) = (WIDTH * (1.0 - age.as_secs_f64() / seconds), HEIGHT * (1.0 - value / top));
        if previous_age.is_some_and(|previous| previous.saturating_sub(*age) <= LONGEST_STEP) {
            path += &format!("L{x:.1} {y:.1}");
        } else {
            // A line of no length shows as a dot, so a lone sample can be seen.
            path += &format!("M{x:.1} {y:.1}h0");
        }
        previous_age = Some(*age);
    }
    path
}

/// The least of 1, 2, 5, 10, 20 and so on that is not below the value.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].map(|step| step * power).into_iter().find(|top| *top >= value).unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_of_a_plot_is_a_round_number() {
        assert_eq!([0.0, 0.3, 1.0, 1.1, 49.0, 51.0, 1000.0].map(round_up), [1.0, 1.0, 1.0, 2.0, 50.0, 100.0, 1000.0]);
    }

    #[test]
    fn a_line_is_broken_where_nothing_was_measured() {
        let sample = |age, rate| {
            let mut traffic = Traffic::default();
            traffic.rate = rate;
            (Duration::from_secs(age), traffic)
        };
        let line = Line { class: "", name: "", value: |traffic| Some(traffic.rate) };
        let series = [sample(60, 0.0), sample(58, 5.0), sample(0, 10.0)];
        assert_eq!(path(&series, &line, 60.0, 10.0), "M0.0 100.0h0L10.0 50.0M300.0 0.0h0");
    }
}
