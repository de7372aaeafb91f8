//! `mesh-tools inspect`

use super::{Outcome, verdict};
use crate::library::{Described, Library, is_unknown_method};
use crate::{arguments, output, usage};
use mesh_client::{Method, ModuleEntry};
use mesh_config::{ModuleConfig, Source, Start, Watch};
use mesh_supervisor::{Call, Host, Logins, Module, NodeContext, Publication, Receipt, State};
use mesh_verify::RequestError;
use serde_json::{Value, json, value::RawValue};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run this tool
    #[arg(long, value_name = "TOOL")]
    call: Option<String>,
    /// The tool's arguments: one JSON object, or key=value words
    #[arg(requires = "call")]
    arguments: Vec<String>,
    /// Inspect the module --name of this configuration, with its settings and its login
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["command", "url"])]
    config: Option<PathBuf>,
    /// Where the node keeps its state, that login among it
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Inspect a remote server
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// A header for that server, as 'Name: value'; ${VAR} and ${file:PATH} are filled in
    #[arg(long, short = 'H', value_name = "HEADER", requires = "url")]
    header: Vec<String>,
    /// The module's name
    #[arg(long, default_value = "bundle")]
    name: String,
    /// How long the handshake, and the call, may take [default: a module's]
    #[arg(long, value_parser = mesh_config::parse_duration)]
    timeout: Option<Duration>,
    /// Print JSON: a line for each event, then one for the module or the answer
    #[arg(long)]
    json: bool,
    /// The bundle and its arguments
    #[arg(last = true, required_unless_present_any = ["url", "config"])]
    command: Vec<String>,
}

/// Shows events in place of publishing them.
struct Console {
    json: bool,
}

impl Host for Console {
    fn publish(&self, event: Publication, receipt: Receipt) {
        let data = String::from_utf8_lossy(&event.data);
        let line = match self.json {
            true => format!(r#"{{"event":{},"data":{data}}}"#, json!(event.event)),
            false => output::plain(&format!("event {} {data}", event.event)),
        };
        receipt.settle(output::print(line).map_err(|_| "stdout is closed"));
    }
}

pub(super) async fn run(args: Args) -> Outcome {
    let mut context = NodeContext::new("local", None);
    let mut config = match (&args.config, &args.url) {
        (Some(file), _) => {
            let source = Source { file: Some(file.clone()), state_dir: args.state_dir.clone(), ..Source::default() };
            let node = crate::mesh::load_for_module(&source, &args.name)?;
            context.logins = Some(Logins::of(&node));
            context.hide(mesh_runtime::hidden_files(&node));
            ModuleConfig::clone(crate::mesh::configured_module(&node, &args.name)?)
        }
        (None, Some(url)) => remote(&args, url)?,
        (None, None) => ModuleConfig::for_command(&args.name, &args.command).map_err(usage)?,
    };
    config.watch = Watch::Off;
    config.start = Start::Eager;
    config.verify = None;
    config.isolate = None;
    config.exclusive_seats.clear();
    if let Some(timeout) = args.timeout {
        (config.handshake_timeout, config.call_timeout) = (timeout, timeout);
    }
    let module = Module::start(Arc::new(config), Arc::new(context), Arc::new(Console { json: args.json }));
    let outcome = examine(&module, &args).await;
    module.stop("the inspection is over").await;
    outcome
}

fn remote(args: &Args, url: &str) -> anyhow::Result<ModuleConfig> {
    let mut headers = serde_json::Map::new();
    for header in &args.header {
        let (name, value) = header.split_once(':').ok_or_else(|| usage("--header takes 'Name: value'"))?;
        headers.insert(name.trim().to_owned(), value.into());
    }

    // The table stands in for a file in the current folder, where relative paths then start.
    let table = json!({"url": url, "headers": headers});
    ModuleConfig::from_table(&args.name, table, Path::new("command line")).map_err(usage)
}

async fn examine(module: &Module, args: &Args) -> Outcome {
    let status = module.started().await;
    anyhow::ensure!(status.state != State::Failed, status.error.unwrap_or_default());
    let mut entry = mesh_runtime::describe(&status)?;
    entry.sources.clear();
    mistakes(&entry).iter().for_each(|mistake| tracing::warn!(target: "mesh", module = args.name, "{mistake}"));
    let Some(tool) = &args.call else {
        let library = Library::gather(&entry, async |method| list(module, method).await).await;
        if args.json {
            output::print_json(&Described { entry: &entry, library })?;
        } else {
            output::print(output::describe(&entry))?;
            library.print()?;
        }
        return verdict(true);
    };
    let schema = entry.tools().find(|(name, _)| name == tool).and_then(|(_, tool)| tool.input.as_ref());
    let arguments = arguments::literal(&args.arguments)?
        .map_or_else(|| arguments::typed(&args.arguments, schema).map_err(usage), Ok)?;
    let answer = module.ask(Call::new(tool.as_str(), arguments.into())).await.map_err(anyhow::Error::msg)?;
    match args.json {
        true => output::print(serde_json::from_slice::<&RawValue>(&answer.body)?.get().replace(['\n', '\r'], " "))?,
        false => output::print_answer(&answer.body, false)?,
    }
    verdict(true)
}

async fn list(module: &Module, method: Method) -> Result<Vec<Value>, String> {
    match mesh_verify::list_entries(module, method).await {
        Err(RequestError::Failed(failure)) if is_unknown_method(failure.rpc.as_deref()) => Ok(Vec::new()),
        listed => listed.map_err(|error| error.to_string()),
    }
}

/// What a node puts up with, but stricter clients do not.
fn mistakes(entry: &ModuleEntry) -> Vec<String> {
    let mut found = Vec::new();
    for (name, tool) in entry.tools() {
        if !tool.subject.ends_with(&format!(".{name}")) {
            found.push(format!("no subject can hold the name {name:?}; callers must use {}", tool.subject));
        }
        match &tool.input {
            Some(input) if input["type"] == "object" => {}
            Some(_) => found.push(format!(r#"the inputSchema of {name:?} must have "type": "object""#)),
            None => found.push(format!("{name:?} has no inputSchema")),
        }
        for (which, schema) in [("inputSchema", &tool.input), ("outputSchema", &tool.output)] {
            found.extend(
                schema.iter().flat_map(schema_mistakes).map(|mistake| format!("the {which} of {name:?} {mistake}")),
            );
        }
    }
    found
}

fn schema_mistakes(schema: &Value) -> Vec<String> {
    const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
    if !(schema.is_object() || schema.is_boolean()) {
        return vec![format!("has {schema} where a schema should be")];
    }
    let types = schema["type"]
        .as_array()
        .map_or_else(|| schema.get("type").into_iter().collect(), |all| all.iter().collect::<Vec<_>>());
    let unknown = types.into_iter().filter(|name| !TYPES.iter().any(|known| *name == known));
    let mut found: Vec<_> =
        unknown.map(|name| format!("has the type {name}, which JSON Schema does not know")).collect();
    let properties = schema["properties"].as_object();
    for name in schema["required"].as_array().into_iter().flatten() {
        if properties.is_some_and(|properties| name.as_str().is_none_or(|name| !properties.contains_key(name))) {
            found.push(format!("requires {name}, which is not among its properties"));
        }
    }
    let inner = properties
        .into_iter()
        .flat_map(|properties| properties.values())
        .chain(schema.get("items").filter(|items| !items.is_array()));
    found.extend(inner.flat_map(schema_mistakes));
    found
}
