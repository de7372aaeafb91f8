//! A module's settings as the text that stored version ids are made from. A change to what is written here makes
//! every node verify its modules again.

use std::fmt;

use glob::Pattern;
use serde_json::{Value, json};

use super::{ModuleConfig, Sandbox, SandboxMode};

impl ModuleConfig {
    /// The settings that decide what runs and what it may do, by key. Those that are not set are left out, so a new
    /// key changes no id. Values may hold secrets: they are for hashing, never for showing.
    #[doc(hidden)]
    pub fn identity(&self) -> Vec<(&'static str, String)> {
        let patterns = |patterns: &[Pattern]| Value::from_iter(patterns.iter().map(Pattern::as_str));
        let paths = |paths: &[std::path::PathBuf]| Value::from_iter(paths.iter().map(|path| path.to_string_lossy()));
        let sandbox = self.sandbox.as_ref();
        let sandbox = sandbox.map(|sandbox| json!([paths(&sandbox.read), paths(&sandbox.write), sandbox.network]));

        let mut settings = self.launch.identity();
        settings.extend(self.remote.iter().flat_map(|remote| remote.identity()));
        settings.extend([
            ("user", json!(self.user)),
            ("limits.memory", json!(self.limits.memory)),
            ("limits.open_files", json!(self.limits.open_files)),
            ("limits.processes", json!(self.limits.processes)),
            ("sandbox", json!(sandbox)),
            ("sandbox.mode", json!(self.sandbox.as_ref().and_then(mode_unless_default))),
            ("allow", json!(self.allow.as_deref().map(patterns))),
            ("deny", patterns(&self.deny)),
            ("offer", json!(self.offer)),
            ("asks", json!(Some(&self.asks).filter(|asks| !asks.is_empty()))),
            ("roots", json!(self.roots.as_deref().map(paths))),
            ("verify", json!(self.verify.as_ref().map(|path| path.to_string_lossy()))),
        ]);
        settings
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, value.to_string()))
            .collect()
    }

    /// What format 1 of the state folder hashed: the `Debug` text of the settings that release 0.1.0 had.
    #[doc(hidden)]
    pub fn format_1_text(&self) -> String {
        let text = format!("{:?}", Format1(self));
        if self.offer.is_none() && self.asks.is_empty() && self.roots.is_none() && self.remote.is_none() {
            return text;
        }
        // No version of format 1 had these settings, so its verdicts and tool lists must not cover them.
        format!("{text} {:?} {:?} {:?}", self.offer, self.asks, self.roots)
    }
}

fn mode_unless_default(sandbox: &Sandbox) -> Option<&'static str> {
    match sandbox.mode {
        SandboxMode::Strict => None,
        SandboxMode::Files => Some("files"),
    }
}

struct Format1<'a>(&'a ModuleConfig);

impl fmt::Debug for Format1<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let module = self.0;
        f.debug_struct("ModuleConfig")
            .field("name", &module.name)
            .field("dir", &module.dir)
            .field("seats", &module.seats)
            .field("exclusive_seats", &module.exclusive_seats)
            .field("seat_lease", &module.seat_lease)
            .field("handshake_timeout", &module.handshake_timeout)
            .field("call_timeout", &module.call_timeout)
            .field("max_call_timeout", &module.max_call_timeout)
            .field("stop_timeout", &module.stop_timeout)
            .field("drain_timeout", &module.drain_timeout)
            .field("ready", &module.ready)
            .field("ready_timeout", &module.ready_timeout)
            .field("idle_timeout", &module.idle_timeout)
            .field("max_in_flight", &module.max_in_flight)
            .field("max_queued", &module.max_queued)
            .field("max_queued_bytes", &module.max_queued_bytes)
            .field("max_message", &module.max_message)
            .field("end_wedged", &module.end_wedged)
            .field("replicas", &module.replicas)
            .field("start", &module.start)
            .field("swap", &module.swap)
            .field("watch", &module.watch)
            .field("on", &module.on)
            .field("bus", &module.bus)
            .field("publish", &module.publish)
            .field("user", &module.user)
            .field("limits", &module.limits)
            .field("sandbox", &module.sandbox.as_ref().map(Format1Sandbox))
            .field("verify", &module.verify)
            .field("launch", &module.launch)
            .field("bus_reads", &module.bus_reads)
            .field("allow", &module.allow)
            .field("deny", &module.deny)
            .field("tool_timeouts", &module.tool_timeouts)
            .field("sandbox_read", &module.sandbox_read)
            .field("sandbox_write", &module.sandbox_write)
            .finish()
    }
}

struct Format1Sandbox<'a>(&'a Sandbox);

impl fmt::Debug for Format1Sandbox<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sandbox = self.0;
        let mut text = f.debug_struct("Sandbox");
        text.field("read", &sandbox.read).field("write", &sandbox.write).field("network", &sandbox.network);

        // Every sandbox of format 1 was strict, so its verdicts must not cover another mode.
        if let Some(mode) = mode_unless_default(sandbox) {
            text.field("mode", &mode);
        }
        text.finish()
    }
}
