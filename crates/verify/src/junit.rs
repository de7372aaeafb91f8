//! Reports as JUnit XML: a suite for each scenario, a case for each step.

use crate::{Outcome, Report};

/// The XML of these reports.
pub fn junit(reports: &[Report]) -> String {
    let suites: String = reports.iter().map(suite).collect();
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n{suites}</testsuites>\n")
}

fn suite(report: &Report) -> String {
    let (name, message) = (escape(&report.scenario), escape(report.message.as_deref().unwrap_or_default()));
    let tag = match report.outcome {
        Outcome::Failed => "failure",
        Outcome::Blocked => "skipped",
        Outcome::Passed | Outcome::Interrupted | Outcome::Cancelled => "error",
    };
    let trouble = format!(r#"<{tag} message="{}">{message}</{tag}>"#, report.outcome);
    let mut cases = Vec::new();
    for (step, ran) in &report.steps {
        let inner = ran.as_ref().map_or("<skipped/>", |ran| if ran.ok { "" } else { &trouble });
        cases.push((escape(step), ran.as_ref().map_or(0, |ran| ran.ms), inner));
    }
    // Trouble that is no step's is the scenario's own.
    if report.outcome != Outcome::Passed && cases.iter().all(|(.., inner)| *inner != trouble) {
        cases.push(("scenario".to_owned(), 0, &trouble));
    }
    let count = |tag: &str| cases.iter().filter(|(.., inner)| inner.starts_with(tag)).count();
    let counts = format!(
        r#"tests="{}" failures="{}" errors="{}" skipped="{}""#,
        cases.len(),
        count("<failure"),
        count("<error"),
        count("<skipped")
    );
    let case = |(step, ms, inner): &(String, u64, &str)| {
        format!("    <testcase classname=\"{name}\" name=\"{step}\" time=\"{}\">{inner}</testcase>\n", *ms as f64 / 1e3)
    };
    let cases: String = cases.iter().map(case).collect();
    format!("  <testsuite name=\"{name}\" {counts} time=\"{:.3}\">\n{cases}  </testsuite>\n", report.took.as_secs_f64())
}

/// XML cannot hold most control characters at all.
fn escape(text: &str) -> String {
    let text = text.replace(|c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
