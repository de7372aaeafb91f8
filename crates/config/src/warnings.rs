//! What is valid, but probably not what the operator wants.

use std::collections::BTreeSet;
use std::path::Path;

use crate::launch::Launch;
use crate::template::Template;
use crate::{Config, environment};

impl Config {
    /// Risks that `check` reports: a secret that reaches another module or a command line, an unpinned package.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, module) in &self.modules {
            let launch = &module.launch;
            for variable in variables(launch).into_iter().filter(|variable| !environment::is_public(variable)) {
                let inherits = |other: &Launch| {
                    other.inherits(variable)
                        && !other.lists(variable)
                        && !other.env.contains_key(variable)
                        && !variables(other).contains(variable)
                };
                let heirs = self.modules.values().filter(|other| inherits(&other.launch));
                let heirs: Vec<_> = heirs.map(|other| other.name.as_str()).collect();
                if !heirs.is_empty() {
                    let heirs = heirs.join(", ");
                    warnings.push(format!(
                        "{name}'s ${{{variable}}} is also inherited by {heirs}: set inherit_env = false there"
                    ));
                }
            }
            for variable in launch.args.iter().flat_map(Template::variables).filter(|v| environment::looks_secret(v)) {
                warnings.push(format!(
                    "{name} has ${{{variable}}} in args, where every user of the machine can see it: pass it in env"
                ));
            }
            if let Some((package, pin)) = unpinned_package(launch) {
                warnings.push(format!(
                    "{name} runs {package} unpinned, so any launch may fetch new code: add {pin}VERSION to its name"
                ));
            }
        }
        warnings
    }
}

fn variables(launch: &Launch) -> BTreeSet<&str> {
    launch.env.values().chain(&launch.args).flat_map(Template::variables).collect()
}

/// The registry package that a runner such as `npx` would fetch at whatever version, and how a version is attached.
fn unpinned_package(launch: &Launch) -> Option<(&str, &'static str)> {
    let runner = Path::new(launch.command.template.as_literal()?).file_name()?.to_str()?;
    let args: Vec<_> = launch.args.iter().map(|arg| arg.as_literal().unwrap_or("$")).collect();
    let (python, args) = match (runner, args.as_slice()) {
        ("npx" | "bunx" | "pnpx", args) | ("pnpm" | "yarn", ["dlx", args @ ..]) | ("npm", ["exec", args @ ..]) => {
            (false, args)
        }
        ("uvx", args) | ("uv", ["tool", "run", args @ ..]) | ("pipx", ["run", args @ ..]) => (true, args),
        _ => return None,
    };
    let package = package_among(args, python)?;
    // A path, a URL or a variable is not ours to judge, and a URL may hold a password.
    if package.starts_with(['.', '/', '$']) || package.contains(':') {
        return None;
    }
    let version = package.split_once("==").or_else(|| package.get(1..)?.split_once('@')).map(|(_, version)| version);
    let exact = |version: &str| {
        let numbers = version.split('.').take_while(|part| part.starts_with(|c: char| c.is_ascii_digit())).count();
        !version.contains('*') && numbers >= if python { 1 } else { 3 }
    };
    (!version.is_some_and(exact)).then_some((package, if python { "==" } else { "@" }))
}

fn package_among<'a>(args: &[&'a str], python: bool) -> Option<&'a str> {
    const WITH_A_VALUE: [&str; 10] = [
        "-p",
        "--python",
        "--with",
        "--index",
        "--index-url",
        "--default-index",
        "--directory",
        "--env-file",
        "--registry",
        "--prefix",
    ];
    let naming: &[&str] = if python { &["--from", "--spec"] } else { &["--package", "-p"] };
    let mut args = args.iter().copied();
    while let Some(arg) = args.next() {
        match arg.split_once('=') {
            _ if !arg.starts_with('-') => return Some(arg),
            Some((option, package)) if naming.contains(&option) => return Some(package),
            None if naming.contains(&arg) => return args.next(),
            None if WITH_A_VALUE.contains(&arg) => drop(args.next()),
            _ => {}
        }
    }
    None
}
