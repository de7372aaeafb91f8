//! `mesh-tools top`

use super::{Outcome, verdict};
use crate::mesh::Settings;
use crate::output::{self, age, joined};
use bytesize::ByteSize;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::Stylize;
use crossterm::{cursor, execute, queue, terminal};
use mesh_client::{Client, State, operate::ModuleStatus, operate::NodeStatus};
use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The time between refreshes
    #[arg(long, default_value = "1s", value_parser = mesh_config::parse_duration)]
    interval: Duration,
    #[command(flatten)]
    settings: Settings,
}

/// The terminal taken over, until this is dropped.
struct Screen;

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

pub(super) async fn run(args: Args) -> Outcome {
    anyhow::ensure!(
        stdout().is_terminal(),
        crate::Usage("top needs a terminal; `mesh-tools status` does not".to_owned())
    );
    let client = args.settings.connect().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    terminal::enable_raw_mode()?;
    let _screen = Screen;
    execute!(stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
    tokio::select! {
        failed = refresh(&args, &client) => failed?,
        _ = tokio::task::spawn_blocking(await_quit) => {}
        _ = terminate.recv() => {}
    }
    verdict(true)
}

fn await_quit() -> std::io::Result<()> {
    loop {
        if let Event::Key(key) = event::read()? {
            let interrupt = key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
            if interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc) {
                return Ok(());
            }
        }
    }
}

async fn refresh(args: &Args, client: &Client) -> std::io::Result<()> {
    let mut before = Vec::new();
    loop {
        let names = args.settings.nodes(client, None).await;
        let asked = names.iter().flatten().map(|name| async move { client.node(name).status().await });
        let (mut nodes, mut trouble) = (Vec::new(), joined(names.as_ref().err()));
        for answer in futures_util::future::join_all(asked).await {
            answer.map_or_else(|error| trouble = error.to_string(), |node| nodes.push(node));
        }
        draw(&frame(&nodes, &before, &trouble))?;
        before = nodes;
        tokio::time::sleep(args.interval).await;
    }
}

fn draw(lines: &[String]) -> std::io::Result<()> {
    let mut out = Vec::new();
    for (row, line) in (0..terminal::size()?.1).zip(lines) {
        queue!(out, cursor::MoveTo(0, row), terminal::Clear(terminal::ClearType::CurrentLine))?;
        write!(out, "{line}")?;
    }
    queue!(out, terminal::Clear(terminal::ClearType::FromCursorDown))?;
    stdout().write_all(&out).and_then(|()| stdout().flush())
}

/// Failed modules come first, then the busiest.
fn frame(nodes: &[NodeStatus], before: &[NodeStatus], trouble: &str) -> Vec<String> {
    let mut lines = vec![format!("{}  q quits  {}", "mesh-tools top".bold(), output::plain(trouble).red())];
    let mut rows = Vec::new();
    for node in nodes {
        let standing = node.unready.as_deref().unwrap_or("ready");
        lines.push(output::plain(&format!(
            "{}: up {}, {} modules, {standing}",
            node.node,
            age(node.uptime_ms),
            node.modules.len()
        )));
        let earlier = before.iter().find(|earlier| earlier.node == node.node && earlier.uptime_ms < node.uptime_ms);
        let seconds = earlier.map_or(1.0, |earlier| (node.uptime_ms - earlier.uptime_ms) as f64 / 1000.0);
        for module in &node.modules {
            let then = earlier
                .and_then(|earlier| earlier.modules.iter().find(|then| then.name == module.name))
                .unwrap_or(module);
            rows.push((module.state, module.calls.saturating_sub(then.calls), row(&node.node, module, then, seconds)));
        }
    }
    rows.sort_by_key(|(state, calls, _)| {
        (!matches!(state, State::Failed | State::Unhealthy), std::cmp::Reverse(*calls))
    });
    let header = "MODULE,NODE,STATE,CALLS/S,ERRORS/S,MEAN,OPEN,QUEUED,MEMORY,UPTIME,LAUNCHES,LAST CAUSE";
    let table = output::table(header, rows.iter().map(|(.., row)| row.clone()));
    let mut table = table.lines();
    lines.extend([String::new(), table.next().unwrap_or_default().reverse().to_string()]);
    lines.extend(table.zip(&rows).map(|(line, (state, ..))| match state {
        State::Failed | State::Unhealthy => line.red().to_string(),
        State::Starting => line.yellow().to_string(),
        _ => line.to_owned(),
    }));
    lines
}

fn row(node: &str, now: &ModuleStatus, then: &ModuleStatus, seconds: f64) -> Vec<String> {
    let calls = now.calls.saturating_sub(then.calls);
    let mean = now.call_time_us.saturating_sub(then.call_time_us).checked_div(calls);
    vec![
        now.name.clone(),
        node.to_owned(),
        now.state.to_string(),
        format!("{:.0}", calls as f64 / seconds),
        format!("{:.0}", now.errors.saturating_sub(then.errors) as f64 / seconds),
        joined(mean.map(|micros| format!("{:.1?}", Duration::from_micros(micros)))),
        now.in_flight.to_string(),
        now.queued.to_string(),
        ByteSize(now.memory).to_string(),
        joined(now.uptime_ms.map(age)),
        now.launches.to_string(),
        output::dated(&now.last_cause, &now.last_cause_time),
    ]
}
