//! Runs a page of the manual as its reader would. CONTRIBUTING.md describes the blocks.

use crate::editor::Desk;
use crate::{BINARY, site};
use mesh_testkit::{Port, Running, Site, repository};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, Instant};

/// A guide may install packages.
const PATIENCE: Duration = Duration::from_secs(300);
/// Each is replaced by one that is free.
const PORTS: [&str; 3] = ["4222", "8765", "9464"];

/// A fenced block that is not indented.
struct Block<'a> {
    /// The text between the block before and this one.
    before: &'a str,
    language: &'a str,
    body: &'a str,
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts: Vec<_> = page.split("\n```").collect();
    let block = |pair: &[_]| {
        let [before, fenced]: [&str; 2] = pair.try_into().unwrap();
        let (language, body) = fenced.split_once('\n').unwrap();
        Block { before, language, body }
    };
    parts.chunks_exact(2).map(block).collect()
}

impl Block<'_> {
    fn saved_as(&self) -> Option<String> {
        let sentence = self.before.trim_end().replace('\n', " ");
        Some(sentence.rsplit_once("Save this as `")?.1.strip_suffix("`:")?.to_owned())
    }
}

/// Whether some line of the output is this one. Spacing does not count, and `…` is any text.
fn has_line(output: &str, expected: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    output.lines().map(squeezed).any(|line| {
        let mut rest = line.as_str();
        let mut is_found = |part: &str| rest.split_once(&squeezed(part)).map(|(_, after)| rest = after).is_some();
        if expected.contains('…') { expected.split('…').all(&mut is_found) } else { line == squeezed(expected) }
    })
}

/// A home with `mesh-tools` on `PATH`, in which npm and pip reach the registries that they do in ours.
fn readers_home() -> Site {
    let mut site = site();
    for (name, value) in std::env::vars() {
        let upper = name.to_uppercase();
        if ["PIP_", "NPM_", "SSL_"].iter().any(|start| upper.starts_with(start))
            || ["_PROXY", "_CA_CERTS", "_CA_BUNDLE"].iter().any(|end| upper.ends_with(end))
        {
            site = site.env(&name, value);
        }
    }
    for settings in [".npmrc", ".config"] {
        symlink(std::env::home_dir().unwrap().join(settings), site.path(settings)).unwrap();
    }

    fs::create_dir_all(site.path("programs/bin")).unwrap();
    symlink(BINARY, site.path("programs/bin/mesh-tools")).unwrap();
    let path = format!("{}:{}", site.path("programs/bin"), mesh_testkit::search_path().display());
    site.clone().env("PATH", path).env("npm_config_prefix", site.path("programs")).env("no_proxy", "127.0.0.1")
}

pub(super) async fn follow(page: &str) {
    let mut text = fs::read_to_string(repository().join(page)).unwrap();
    let ports = PORTS.map(|_| Port::free());
    // In two steps, since one number may contain another.
    for written in PORTS {
        text = text.replace(written, &format!("<{written}>"));
    }
    for (written, free) in PORTS.iter().zip(&ports) {
        text = text.replace(&format!("<{written}>"), &free.number().to_string());
    }
    let (home, blocks) = (Desk(readers_home()), blocks(&text));
    let output = |number: usize| home.path(&format!("block-{number}.out"));

    let mut script = "set -e\ntrap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n".to_owned();
    for (number, block) in blocks.iter().enumerate() {
        if let Some(file) = block.saved_as() {
            script += &format!("cat >{file} <<'END'\n{}\nEND\n", block.body);
        } else if block.language == "sh" {
            // Commands whose output is shown may fail, if that is what they are to show.
            let is_shown = blocks.get(number + 1).is_some_and(|next| next.language == "text");
            script +=
                &format!("{{\n{}\n}} >{} 2>&1{}\n", block.body, output(number), if is_shown { " || true" } else { "" });
        }
    }

    let shell = Running::spawn(home.program("bash").args(["-c", &script]));
    let began = Instant::now();
    while shell.process().is_alive() && began.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let printed = |number: usize| fs::read_to_string(output(number)).unwrap_or_default();
    let last = (0..blocks.len()).rfind(|number| Path::new(&output(*number)).exists()).expect("no command ran");
    let has_finished = !shell.process().is_alive() && shell.finish().await.status.success();
    assert!(has_finished, "{page} ends at:\n{}\n{}", blocks[last].body, printed(last));

    for (number, block) in blocks.iter().enumerate().filter(|(_, block)| block.language == "text") {
        let printed = printed(number - 1);
        for line in block.body.lines() {
            assert!(has_line(&printed, line), "{page} shows {line:?}, but the commands print:\n{printed}");
        }
    }
    home.emptied().await;
}

#[test]
fn a_line_that_is_shown_must_be_printed() {
    assert!(has_line("a\nshop   ready  7s\n", "shop … 7s") && has_line("a  b", "a b"));
    assert!(!has_line("shop\n7s", "shop … 7s") && !has_line("7s shop", "shop … 7s") && !has_line("a b c", "a b"));
}
