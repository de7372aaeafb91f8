//! The hidden command `start-node`: launches `serve` away from the editor, and waits until it answers.

use super::Launcher;
use crate::loaded::Loaded;
use crate::mesh::Settings;
use mesh_config::Config;
use mesh_runtime::{BackgroundFolder, Stage};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, ExitCode, Stdio};
use std::time::{Duration, Instant};

/// Editors wait about half a minute for a server, and the cause must reach them before that.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: Settings,
    #[arg(long, value_parser = mesh_config::parse_duration)]
    stop_after: Duration,
}

/// If the node does not start, prints the cause alone on stdout.
pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let Err(cause) = start(&Launcher::new(&args.settings, args.stop_after)?) else { return Ok(ExitCode::SUCCESS) };
    crate::output::print(cause)?;
    Ok(ExitCode::FAILURE)
}

fn start(launcher: &Launcher) -> anyhow::Result<()> {
    let mut deadline = Instant::now() + START_TIMEOUT;
    mesh_process::detach()?;
    let loaded = Loaded::leniently(&launcher.source)?;
    loaded.ensure_valid()?;
    let folder = BackgroundFolder::of(&loaded.config.state_dir, &launcher.file);

    // Of the clients that come at one instant, the first launches the node and the others find it.
    let start_lock = folder.open_start_lock()?;
    start_lock.lock()?;
    let mut log = folder.open_log()?;
    let mut launched = None;

    loop {
        let found = launcher.find(&loaded.config);
        match found.as_ref().map(|node| (node, node.stage())) {
            Some((_, Some(Stage::Serving))) => return Ok(()),
            // Waiting for an earlier node's last calls does not count against the start of the next.
            Some((node, Some(Stage::Stopping))) if node.age() < node.time_to_stop() => {
                deadline = Instant::now() + START_TIMEOUT;
            }
            _ => {}
        }

        if let Some(status) = launched.as_mut().map(Child::try_wait).transpose()?.flatten() {
            anyhow::bail!(last_error(&unread(&mut log)).unwrap_or_else(|| format!("it ended with {status}")));
        }
        if Instant::now() > deadline {
            // It would go on waiting with these settings, and keep a node with corrected ones from starting.
            if let Some(node) = found.filter(|node| node.background.is_some()) {
                let _ = node.process.terminate();
            }
            log.rewind()?;
            let log = unread(&mut log);
            let warning = log.lines().rfind(|line| line.contains("Z WARN ")).unwrap_or("none");
            anyhow::bail!("it does not answer after {START_TIMEOUT:?}; its last warning: {warning}");
        }
        if found.is_none() && launched.is_none() {
            log.seek(SeekFrom::End(0))?;
            launched = Some(launch(launcher, &loaded.config, &folder)?);
        }
        std::thread::sleep(POLL);
    }
}

fn launch(launcher: &Launcher, config: &Config, folder: &BackgroundFolder) -> std::io::Result<Child> {
    // On a bus that they share, the nodes of two files need two names.
    let name = match config.has_default_name() && !config.bus.urls.is_empty() {
        true => format!("{:.55}-{}", config.node, BackgroundFolder::hash(&launcher.file)),
        false => config.node.clone(),
    };

    let mut command = launcher.command("serve", &config.state_dir);
    command.args(["--node", &name, "--remote", "--log-format", "text", "--background"]).arg(folder.path());
    // An editor that systemd has started must not be taken for ready or stopping because of this node.
    command.env_remove("NOTIFY_SOCKET");
    command.current_dir(launcher.file.parent().unwrap_or(Path::new("/")));
    command.stdout(Stdio::null()).stderr(folder.open_log()?).spawn()
}

fn unread(log: &mut File) -> String {
    std::io::read_to_string(log).unwrap_or_default()
}

/// The error that a log ends with, which may have several lines, without their time and level.
fn last_error(log: &str) -> Option<String> {
    let mut lines: Vec<_> = log.lines().rev().map_while(|line| Some(line.split_once("Z ERROR ")?.1)).collect();
    lines.reverse();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
