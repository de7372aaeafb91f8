//! The console: its pages in a real browser, and who is let in.

mod door;
mod pages;

use mesh_testkit::{Running, Site, repository};

/// A running console.
struct Console {
    running: Running,
    /// With the token.
    url: String,
}

impl Console {
    async fn start(site: &Site, flags: &[&str]) -> Self {
        let running = site.spawn(&[&["console"], flags].concat());
        let url = running.await_stdout("http://127.0.0.1:").await.trim().to_owned();
        Self { running, url }
    }
}

fn fixture(name: &str) -> String {
    repository().join("crates/cli/tests/it/console").join(name).display().to_string()
}

/// The module whose every text is full of HTML.
fn markup() -> String {
    format!("[modules.markup]\ncommand = 'python3'\nargs = ['{}']\n", fixture("markup.py"))
}
