//! `mesh-tools login`

use super::{Outcome, verdict};
use crate::mesh::{Settings, configured_module, load_for_module};
use crate::{output, usage};
use anyhow::{Context, anyhow, bail};
use mesh_config::Config;
use mesh_remote::oauth::{Login, LoginFile};
use mesh_supervisor::Secrets;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long to look for a running node.
const BUS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A module that is a URL
    module: String,
    /// Ask for this scope too
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// Remove the module's login
    #[arg(long, conflicts_with_all = ["scope", "no_browser"])]
    forget: bool,
    #[command(flatten)]
    settings: Settings,
}

pub(super) async fn run(args: Args) -> Outcome {
    let (name, config) = (&args.module, load_for_module(&args.settings.source(), &args.module)?);
    let server = configured_module(&config, name)?.server_in(&std::env::vars_os().collect());
    let server = server.ok_or_else(|| usage(format!("{name} is a command, and only a URL has a login")))?;
    let file = LoginFile::new(&config.state_dir, name);

    if args.forget {
        let was_there = file.remove().await.map_err(anyhow::Error::msg)?;
        output::print(if was_there { format!("removed the login of {name}") } else { format!("{name} has no login") })?;
    } else {
        let server = server.map_err(usage)?;
        let secrets = Secrets::new(&server.secrets);
        let failed = |why: String| anyhow!("cannot log in to {name}: {:.1000}", output::plain(&secrets.mask(&why)));

        let mut login = Login::begin(&server, file.clone(), &args.scope).await.map_err(failed)?;
        let redirect = timeout(LOGIN_TIMEOUT, guide(&mut login, &args)).await;
        let redirect = redirect.context("nobody finished the login in 10 minutes")??;
        let can_refresh = login.finish(&redirect).await.map_err(failed)?;

        output::print(format!("logged in to {name}; its tokens are in {}", file.path().display()))?;
        if !can_refresh {
            output::print("the server gave no refresh token, so this login lasts only as long as its access token")?;
        }
    }

    output::print(tell_node(&config, &args).await)?;
    verdict(true)
}

/// Sends the person to the authorization server, and returns the redirect.
async fn guide(login: &mut Login, args: &Args) -> anyhow::Result<String> {
    output::print(format!("Open this address to log in to {}:\n\n{}\n", args.module, login.url))?;
    if login.is_listening() {
        output::print("If the browser is on another machine, it ends on a page that does not load.")?;
    }
    output::print("Paste the address that the browser ends on here, and press Enter.")?;
    if !args.no_browser {
        open_browser(login.url.as_str());
    }

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut has_stdin = true;
    loop {
        tokio::select! {
            Some(redirect) = login.redirected() => return Ok(redirect),
            line = lines.next_line(), if has_stdin => match line {
                Ok(Some(line)) if login.recognizes(&line) => return Ok(line),
                Ok(Some(line)) if line.trim().is_empty() => {}
                Ok(Some(_)) => output::print("That is not this login's address. Paste all of it, with its code and state.")?,
                Ok(None) | Err(_) => has_stdin = false,
            },
            else => bail!("stdin has ended, and the redirect cannot come to this machine"),
        }
    }
}

/// The address has been printed, so a browser that does not start is no failure.
fn open_browser(url: &str) {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let desktop = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned());
    let Some(browser) = variable("BROWSER").or(desktop) else { return };

    // It is a program, or a command line in which `%s` may stand for the address.
    let words: Vec<_> =
        if Path::new(&browser).is_file() { vec![&*browser] } else { browser.split_whitespace().collect() };
    let mut command = Command::new(words[0]);
    command.args(words[1..].iter().filter(|word| **word != "%s")).arg(url);
    let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

/// Has the node of this configuration open a new session, if it runs. Returns what to say of that.
async fn tell_node(config: &Config, args: &Args) -> String {
    let (module, node) = (&args.module, &config.node);
    let reach = async {
        let client = mesh_runtime::connect_as(config, args.settings.caller.as_deref()).await.ok()?;
        client.node(node).module(module).await.is_ok().then_some(client)
    };
    let Ok(Some(client)) = timeout(BUS_TIMEOUT, reach).await else {
        return format!("the node {node} was not reached; it reads the login when it next opens a session");
    };

    match client.node(node).restart(module).await {
        Ok(_) => format!("restarted {module} on {node}"),
        Err(error) => output::plain(&format!("{module} was not restarted on {node}: {error}")),
    }
}
