//! The flags that say which configuration, bus and node a command is about.

use crate::loaded::Loaded;
use mesh_client::{Address, Client};
use mesh_config::{Config, ModuleConfig, Source};
use mesh_runtime::LocalNode;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The configuration: TOML, YAML, JSON, or an editor's file of MCP servers
    #[arg(long, short, value_name = "FILE", env = "MESH_TOOLS_CONFIG")]
    config: Option<PathBuf>,
    /// The bus; without one, the private bus of the node on this machine
    #[arg(long, value_name = "URL")]
    bus: Option<String>,
    /// The node's name
    #[arg(long, value_name = "NAME")]
    pub(crate) node: Option<String>,
    /// Where the node keeps its state, the private bus's URL among it
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Call under this name, if the bus's permissions allow it; without one, as anonymous
    #[arg(long = "as", value_name = "NAME", value_parser = caller_name)]
    pub(crate) caller: Option<String>,
}

pub(crate) fn caller_name(text: &str) -> Result<String, String> {
    if mesh_client::is_caller_name(text) { Ok(text.to_owned()) } else { Err(mesh_protocol::not_a_caller_name(text)) }
}

impl Settings {
    pub(crate) fn source(&self) -> Source {
        let (file, state_dir) = (self.config.as_deref().map(mesh_config::expand_home), self.state_dir.clone());
        Source { file, node: self.node.clone(), bus_url: self.bus.clone(), state_dir, inline: None }
    }

    /// The configuration, which leads to a node of `mcp --start` if the settings mean one.
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        let mistake = match self.source().load() {
            Ok(mut config) => {
                if let Some(node) = self.background_node(&config)? {
                    node.point(&mut config);
                }
                return Ok(config);
            }
            Err(mistake) => crate::usage(mistake),
        };

        let mut loaded = Loaded::leniently(&self.source())?;
        let node = self.background_node(&loaded.config)?.ok_or(mistake)?;
        loaded.point_at(&node);
        Ok(loaded.config)
    }

    /// The node that `mcp --start` runs for the file. Without a file, the only such node, unless there is another bus.
    pub(crate) fn background_node(&self, config: &Config) -> anyhow::Result<Option<LocalNode>> {
        if self.bus.is_some() {
            return Ok(None);
        }
        let (mut nodes, others): (Vec<_>, Vec<_>) =
            LocalNode::all(&config.state_dir).into_iter().partition(|node| node.background.is_some());

        if let Some(file) = self.source().file {
            return Ok(nodes.into_iter().find(|node| node.serves(&file)));
        }
        if !config.bus.urls.is_empty() || others.iter().any(LocalNode::has_private_bus) {
            return Ok(None);
        }
        nodes.retain(|node| self.node.as_ref().is_none_or(|name| node.name() == name));
        if nodes.len() > 1 { Err(ambiguous(&nodes)) } else { Ok(nodes.pop()) }
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        Ok(mesh_runtime::connect_as(&self.load()?, self.caller.as_deref()).await?)
    }

    /// The flags that take another command to the same mesh, under the same name. A bus's credentials are left out.
    pub(crate) fn flags(&self) -> Vec<String> {
        let whole = |path: &PathBuf| {
            let path = mesh_config::expand_home(path);
            std::path::absolute(&path).unwrap_or(path).display().to_string()
        };
        let bus = self.bus.as_ref().and_then(|urls| Address::parse(urls.split(',')).ok());
        let values = [
            ("--config", self.config.as_ref().map(whole)),
            ("--bus", bus.map(|address| address.to_string().replace(", ", ","))),
            ("--state-dir", self.state_dir.as_ref().map(whole)),
            ("--as", self.caller.clone()),
        ];
        values.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
    }

    pub(crate) fn names_no_node(&self) -> bool {
        self.node.is_none() && self.config.is_none() && std::env::var_os("MESH_TOOLS_NODE").is_none()
    }

    /// The node that `serve` with these settings would be; or if they name none, the only one on the bus.
    pub(crate) async fn own_node(&self) -> anyhow::Result<(Client, String)> {
        let config = self.load()?;
        let client = mesh_runtime::connect_as(&config, self.caller.as_deref()).await?;
        if self.names_no_node()
            && let [only] = &client.catalogues().await?[..]
        {
            return Ok((client, only.node.clone()));
        }
        Ok((client, config.node))
    }

    /// The same, except beside a node that shares our environment's bus, as in its container: there a lone node on
    /// the bus may be a neighbour, which must not vouch for ours.
    pub(crate) async fn own_node_strictly(&self) -> anyhow::Result<(Client, String)> {
        let config = self.load()?;
        if self.bus.is_some() || config.bus.urls.is_empty() {
            return self.own_node().await;
        }
        Ok((mesh_runtime::connect_as(&config, self.caller.as_deref()).await?, config.node))
    }

    /// The node given with `--node`, or else all that serve `module`, or else all.
    pub(crate) async fn nodes(&self, client: &Client, module: Option<&str>) -> anyhow::Result<Vec<String>> {
        Ok(match (&self.node, module) {
            (Some(node), _) => vec![node.clone()],
            (None, Some(module)) => client.module(module).await?.into_iter().map(|entry| entry.node).collect(),
            (None, None) => catalogues(client).await?.into_iter().map(|catalogue| catalogue.node).collect(),
        })
    }
}

pub(crate) fn describe(node: &LocalNode) -> String {
    let (name, pid) = (node.name(), node.process.pid());
    match node.file() {
        Some(file) => format!("the node {name} (pid {pid}) for {}", file.display()),
        None => format!("the node {name} (pid {pid})"),
    }
}

pub(crate) fn ambiguous(nodes: &[LocalNode]) -> anyhow::Error {
    let lines: Vec<_> = nodes.iter().map(describe).collect();
    crate::usage(format!("several nodes run here; choose one with --config or --node:\n  {}", lines.join("\n  ")))
}

/// What every command that talks to the mesh takes.
#[derive(clap::Args)]
pub(crate) struct Mesh {
    #[command(flatten)]
    pub(crate) settings: Settings,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

/// Never empty.
pub(crate) async fn catalogues(client: &Client) -> anyhow::Result<Vec<mesh_client::Catalogue>> {
    let catalogues = client.catalogues().await?;
    anyhow::ensure!(!catalogues.is_empty(), "the bus is up, but no node answers on {}", client.subjects().catalogue());
    Ok(catalogues)
}

/// For a command about one module, which may be an entry that only `--remote` serves.
pub(crate) fn load_for_module(source: &Source, name: &str) -> anyhow::Result<Config> {
    let config = source.load().map_err(crate::usage)?;
    if config.modules.contains_key(name) {
        return Ok(config);
    }
    let remote_flag = true;
    Ok(source.load_with(remote_flag).unwrap_or(config))
}

pub(crate) fn configured_module<'a>(config: &'a Config, name: &str) -> anyhow::Result<&'a ModuleConfig> {
    if let Some(module) = config.modules.get(name) {
        return Ok(module);
    }
    Err(crate::usage(match mesh_protocol::nearest(name, config.modules.keys().map(String::as_str)) {
        Some(nearest) => format!("the configuration has no module {name:?}; the nearest is {nearest:?}"),
        None => format!("there is no module {name:?}: give the --config that has it"),
    }))
}
