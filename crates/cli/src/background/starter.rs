//! The hidden command `start-node`: launches `serve` away from the editor, and waits until it answers.

use super::Launcher;
use crate::mesh::Settings;
use mesh_config::Config;
use mesh_runtime::BackgroundFolder;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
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
    let deadline = Instant::now() + START_TIMEOUT;
    mesh_process::detach()?;
    let config = launcher.load()?;
    let folder = BackgroundFolder::of(&config.state_dir, &launcher.file);

    // Of the clients that come at one instant, the first launches the node and the others find it.
    let start_lock = folder.open_start_lock()?;
    start_lock.lock()?;
    let mut log = folder.open_log()?;
    let mut launched = None;

    loop {
        let found = launcher.find(&config);
        if found.as_ref().is_some_and(|node| node.is_serving()) {
            return Ok(());
        }

        if let Some(status) = launched.as_mut().map(Child::try_wait).transpose()?.flatten() {
            anyhow::bail!(last_message(&mut log).unwrap_or_else(|| format!("it ended with {status}")));
        } else if found.is_none() && launched.is_none() {
            log.seek(SeekFrom::End(0))?;
            launched = Some(launch(launcher, &config, &folder)?);
        } else if Instant::now() > deadline {
            let last = last_message(&mut log).map(|message| format!("; its last message was: {message}"));
            anyhow::bail!("it does not answer after {START_TIMEOUT:?}{}", last.unwrap_or_default());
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

/// Of what is unread in the log: the last error, or else the last line. Neither has its time and level.
fn last_message(log: &mut File) -> Option<String> {
    let mut text = String::new();
    log.read_to_string(&mut text).ok()?;

    let mut error: Vec<_> = text.lines().rev().map_while(|line| Some(line.split_once("Z ERROR ")?.1)).collect();
    error.reverse();
    if !error.is_empty() {
        return Some(error.join("\n"));
    }
    let line = text.lines().next_back()?;
    Some(line.split_once("Z WARN  ").or(line.split_once("Z INFO  ")).map_or(line, |(_, message)| message).to_owned())
}
