//! `mesh-tools new`

use super::{Outcome, verdict};
use crate::{output, usage};
use anyhow::Context;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to create; its last part is the module's name
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language
    #[arg(long, value_enum)]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Go,
    Python,
    Node,
    Sh,
}

struct Example {
    /// What the example calls itself, in quotes.
    name: &'static str,
    /// A call to try.
    call: &'static str,
    /// The keys that say what a node runs and watches. They name no wrapper, so that the node can keep a copy.
    launch: &'static str,
    files: &'static [(&'static str, &'static str)],
}

impl Example {
    fn has(&self, file: &str) -> bool {
        self.files.iter().any(|(name, _)| *name == file)
    }
}

macro_rules! files {
    ($folder:literal: $($file:literal),+) => {
        &[$(($file, include_str!(concat!("../../../../bundles/", $folder, "/", $file)))),+]
    };
}

fn example(language: Language) -> Example {
    let mail = "mailer.send to=ann@example.com subject=Hello body=Hi";
    let (name, call, files): (_, _, &[_]) = match language {
        Language::Rust => (
            "\"words\"",
            "count text='to be or not to be'",
            files!("rust": ".gitignore", "Cargo.toml", "Cargo.lock", "rebuild", "run", "scenario.toml", "setup", "src/main.rs"),
        ),
        Language::Go => (
            "\"maildir\"",
            mail,
            files!("go": ".gitignore", "go.mod", "go.sum", "main.go", "rebuild", "run", "scenario.toml", "setup"),
        ),
        Language::Python => (
            "\"shop\"",
            "quote sku=A1 count=2",
            files!("python": ".gitignore", "requirements.txt", "run", "scenario.toml", "server.py", "setup"),
        ),
        Language::Node => (
            "\"outbox\"",
            mail,
            files!("node": ".gitignore", "package.json", "package-lock.json", "run", "scenario.toml", "server.js", "setup"),
        ),
        Language::Sh => ("\"disk\"", "free path=/", files!("sh": "run", "scenario.toml")),
    };
    let launch = match language {
        Language::Rust | Language::Go => "command = \"bin/bundle\"",
        Language::Python => "command = \".venv/bin/python\"\nargs = [\"server.py\"]\nwatch = [\"server.py\"]",
        Language::Node => "command = \"node\"\nargs = [\"server.js\"]\nwatch = [\"server.js\"]",
        Language::Sh => "command = \"./run\"",
    };
    Example { name, call, launch, files }
}

pub(super) fn run(Args { folder, lang }: &Args) -> Outcome {
    let name = folder.file_name().and_then(|name| name.to_str()).filter(|name| mesh_client::is_name(name));
    let name = name.ok_or_else(|| {
        usage(format!("{} cannot name a module: that takes 1 to 64 letters, digits, _ or -", folder.display()))
    })?;
    if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(usage(format!("{} exists already; choose another name", folder.display())));
    }
    let example = example(*lang);

    for (file, text) in example.files {
        // Only the source's `serverInfo` takes the name; a string like it elsewhere would be data.
        let is_source = ["server.py", "server.js", "main.go", "src/main.rs", "run"].contains(file);
        let text = match text.rsplit_once(example.name).filter(|_| is_source) {
            Some((before, after)) => format!("{before}\"{name}\"{after}"),
            None => (*text).to_owned(),
        };
        write(&folder.join(file), &text)?;
    }

    let Example { launch, call, .. } = example;
    let config = format!("[modules.{name}]\n{launch}\nprobation = \"2m\"\n");
    write(&folder.join("mesh.toml"), &config)?;

    let folder = folder.display();
    let mut advice = vec![format!("Created {folder}, with this configuration in mesh.toml:\n\n{config}\nNext:")];
    advice.push(format!("  cd {folder}"));
    if example.has("setup") {
        advice.push("  ./setup".to_owned());
    }
    advice.push(format!("  mesh-tools inspect --call {call} -- ./run"));
    advice.push("  mesh-tools verify scenario.toml".to_owned());
    advice.push("  mesh-tools serve --config mesh.toml\n".to_owned());

    let condition = if example.has("rebuild") { "While ./rebuild runs beside it, the" } else { "The" };
    advice.push(format!("{condition} node deploys each edit of the source, and rolls a bad one back."));
    output::print(advice.join("\n"))?;
    verdict(true)
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let mode = fs::Permissions::from_mode(if text.starts_with("#!/") { 0o755 } else { 0o644 });
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.and_then(|()| fs::set_permissions(path, mode)).with_context(|| format!("cannot write {}", path.display()))
}
