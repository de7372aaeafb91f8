//! `mesh-tools check`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use mesh_config::remote::is_loopback;
use mesh_config::{Config, Environment, ModuleConfig};
use mesh_process::{HiddenFiles, Launch};
use mesh_protocol::{NODE_CALLER, is_caused_by_name};
use mesh_remote::oauth::LoginFile;
use mesh_supervisor::NodeContext;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    mesh: Mesh,
    /// Take the entries of clients' files that are a URL too, as `serve --remote` does
    #[arg(long)]
    remote: bool,
}

pub(super) fn run(Args { mesh, remote }: &Args) -> Outcome {
    let config = mesh.settings.source().load_with(*remote).map_err(crate::usage)?;
    if config.files.is_empty() && config.modules.is_empty() {
        return Err(crate::usage("nothing to check: give --config FILE"));
    }
    mesh_client::Address::parse(config.bus.urls.iter().map(String::as_str))?;

    let mut warnings = [config.notes.clone(), config.warnings()].concat();
    warnings.extend(mesh_telemetry::check(&config));
    let mut errors = Vec::from_iter(mesh_runtime::check_bus(&config.bus).err().map(|error| format!("bus: {error}")));
    errors.extend(check_audit_file(&config).err());
    match check_gateway(&config) {
        Ok(more) => warnings.extend(more),
        Err(error) => errors.push(error),
    }
    let mut launchable = 0;

    let checker = Checker {
        context: NodeContext::new(&config.node, None),
        environment: std::env::vars_os().collect(),
        hidden: HiddenFiles::resolve(&mesh_runtime::hidden_files(&config)),
        state_dir: config.state_dir.clone(),
    };
    for module in config.modules.values() {
        match checker.check(module) {
            Ok(warning) => {
                launchable += 1;
                warnings.extend(warning.map(|warning| format!("{}: {warning}", module.name)));
            }
            // Each caller has files of its own, and few operators make them for `_node`.
            Err(error) if module.verify.is_none() && checker.is_about_the_name(module, &error) => {
                launchable += 1;
                let name = &module.name;
                warnings.extend(checker.in_the_clear(module).map(|warning| format!("{name}: {warning}")));
                warnings.push(format!(
                    "{name} cannot start for {NODE_CALLER}, so its first caller will list its tools: {error}"
                ));
            }
            Err(error) => errors.push(format!("{}: {error}", module.name)),
        }
    }

    if mesh.json {
        let modules: Vec<_> = config.modules.keys().collect();
        output::print_json(
            &serde_json::json!({"ok": errors.is_empty(), "modules": modules, "errors": errors, "warnings": warnings}),
        )?;
    } else {
        warnings.iter().try_for_each(|warning| output::print(format!("warning: {warning}")))?;
        errors.iter().try_for_each(|error| output::print(format!("error: {error}")))?;
        output::print(format!("{launchable} of {} modules can be launched", config.modules.len()))?;
    }
    verdict(errors.is_empty())
}

fn check_audit_file(config: &Config) -> Result<(), String> {
    let Some(folder) = config.audit.as_ref().and_then(|audit| audit.file.as_ref()?.parent()) else { return Ok(()) };

    // A node makes its state folder before it opens the file.
    if folder.is_dir() || config.state_dir.starts_with(folder) {
        return Ok(());
    }
    Err(format!("audit.file: there is no folder {}", folder.display()))
}

/// Returns the gateway's warnings.
fn check_gateway(config: &Config) -> Result<Vec<String>, String> {
    if let Some(auth) = config.gateway.as_ref().and_then(|gateway| gateway.bus.as_ref()) {
        mesh_runtime::check_credentials(auth).map_err(|cause| format!("gateway.bus: {cause}"))?;
    }
    mesh_gateway::check_door(config).map_err(|error| format!("gateway: {error}"))
}

/// What is read once for all modules, so that the check grows in proportion to their number.
struct Checker {
    context: NodeContext,
    environment: Environment,
    hidden: HiddenFiles,
    state_dir: PathBuf,
}

impl Checker {
    /// Whether a module's error comes of `_node` standing for `${caller}`.
    fn is_about_the_name(&self, module: &ModuleConfig, error: &str) -> bool {
        let error_for = |caller: &str| self.check(&module.for_caller(caller)).err();
        module.depends_on_caller() && is_caused_by_name(NODE_CALLER, error, error_for)
    }

    /// Returns a warning, if it has one.
    fn check(&self, module: &ModuleConfig) -> Result<Option<String>, String> {
        let warning = match module.server_in(&self.environment) {
            Some(server) => {
                let server = server?;
                mesh_remote::check(&server)?;
                self.in_the_clear(module).filter(|_| server.has_credentials() || self.has_login(module))
            }
            None => self.check_launch(module)?.sandbox_warning(),
        };

        if let Some(auth) = &module.bus {
            mesh_runtime::check_credentials(auth).map_err(|cause| format!("bus: {cause}"))?;
        }
        if let Some(file) = &module.verify {
            file.metadata().map_err(|error| format!("verify: {}: {error}", file.display()))?;
        }
        Ok(warning)
    }

    fn check_launch(&self, module: &ModuleConfig) -> Result<Launch, String> {
        let invocation = module.invocation_in(&self.context.node, &self.environment)?;
        let mut launch = self.context.launch_for(module, &invocation);
        if let Some(sandbox) = &mut launch.confinement.sandbox {
            sandbox.hidden = self.hidden.in_the_way(&sandbox.read, &sandbox.write, Path::new(&invocation.program));
        }
        launch.resolve().map_err(|error| error.to_string())?;
        Ok(launch)
    }

    fn has_login(&self, module: &ModuleConfig) -> bool {
        LoginFile::new(&self.state_dir, &module.name).path().exists()
    }

    /// The warning for a module with credentials, if its URL is plain HTTP to another machine.
    fn in_the_clear(&self, module: &ModuleConfig) -> Option<String> {
        let url =
            module.server_in(&self.environment)?.map(|server| server.url).ok().or(module.url_in(&self.environment))?;
        let warning = "its credentials go over plain HTTP, where anyone on the way can read them: use https://";
        (url.scheme() == "http" && !is_loopback(&url)).then(|| warning.to_owned())
    }
}
