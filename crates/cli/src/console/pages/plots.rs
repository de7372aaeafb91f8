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
                    @for line in lines {
                        @let (strokes, dots) = draw(series, line, minutes * 60.0, top);
                        path.line.(line.class) d=(strokes) {}
                        path.dots.(line.class) d=(dots) {}
                    }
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

/// The path of the line, and that of a dot for each sample that has no neighbour. `seconds` is the age at the left
/// edge, and `top` the value at the upper one.
fn draw(series: &Series, line: &Line, seconds: f64, top: f64) -> (String, String) {
    let samples: Vec<_> = series.iter().map(|(age, traffic)| (*age, (line.value)(traffic))).collect();
    let (mut strokes, mut dots) = (String::new(), String::new());

    for run in samples.chunk_by(|a, b| a.1.is_some() == b.1.is_some() && a.0.saturating_sub(b.0) <= LONGEST_STEP) {
        let point = |(age, value): &(Duration, Option<f64>)| {
            Some(format!("{:.1} {:.1}", WIDTH * (1.0 - age.as_secs_f64() / seconds), HEIGHT * (1.0 - (*value)? / top)))
        };
        match &run.iter().filter_map(point).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => dots += &format!("M{only}h0"),
            points => strokes += &format!("M{}", points.join("L")),
        }
    }
    (strokes, dots)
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
        assert_eq!(draw(&series, &line, 60.0, 10.0), ("M0.0 100.0L10.0 50.0".to_owned(), "M300.0 0.0h0".to_owned()));
    }
}
