//! What the puppet writes: messages, requests of its own, and the journal.

use crate::flags::FLAGS;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::UNIX_EPOCH;

static ASKED: Mutex<BTreeMap<String, mpsc::Sender<Value>>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);
static JOURNAL: LazyLock<Option<File>> =
    LazyLock::new(|| FLAGS.one("journal").map(|path| File::options().create(true).append(true).open(path).unwrap()));

pub(crate) fn send(line: impl Display) {
    // A node that has gone is noticed at the end of stdin.
    let _ = io::stdout().write_all(format!("{line}\n").as_bytes());
}

/// `member` is `result` or `error`.
pub(crate) fn reply(id: &Value, member: &str, json: impl Display) {
    send(format_args!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{json}}}"#));
}

pub(crate) fn notify(method: &str, params: impl Display) {
    send(format_args!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#));
}

/// A null `id` takes the next number, which soon collides with one of the node's.
pub(crate) fn ask(id: &Value, method: &str, params: impl Display) -> mpsc::Receiver<Value> {
    let id = if id.is_null() { json!(NEXT_ID.fetch_add(1, Ordering::Relaxed)) } else { id.clone() };
    let (sender, answer) = mpsc::channel();
    ASKED.lock().unwrap().insert(id.to_string(), sender);
    send(format_args!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#));
    answer
}

pub(crate) fn answered(message: Value) {
    if let Some(asker) = ASKED.lock().unwrap().remove(&message["id"].to_string()) {
        let _ = asker.send(message);
    }
}

/// One write a line, so that several puppets can share a journal.
pub(crate) fn record(what: &str, json: &str) {
    let Some(mut file) = JOURNAL.as_ref() else { return };
    let (pid, version, ms) = (std::process::id(), json!(FLAGS.version()), UNIX_EPOCH.elapsed().unwrap().as_millis());
    let line = format!(r#"{{"what":"{what}","pid":{pid},"version":{version},"ms":{ms},"message":{json}}}"#);
    file.write_all((line + "\n").as_bytes()).unwrap();
}
