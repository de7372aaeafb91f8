//! An operator's commands: `mesh.node.<node>.ctl.<verb>`.

use crate::{catalogue::state_name, node::Node, reload, served::Served};
use async_nats::Message;
use mesh_client::ErrorKind::{self, BadRequest, Busy, Unavailable, UnknownTool};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::Semaphore;

/// How many commands may be under way.
static PLACES: Semaphore = Semaphore::const_new(64);

#[derive(serde::Deserialize, Default)]
#[serde(default)]
struct Asked {
    module: String,
    after: u64,
}

pub(crate) fn handle(node: &Arc<Node>, mut message: Message, verb_at: usize) {
    let Ok(to) = node.bus.reply_to(&mut message) else { return };
    let Ok(place) = PLACES.try_acquire() else {
        return to.into_iter().for_each(|to| node.bus.fail(to, "", Busy, "64 commands are under way already"));
    };
    let node = node.clone();
    tokio::spawn(async move {
        let asked = serde_json::from_slice::<Asked>(if message.payload.is_empty() { b"{}" } else { &message.payload });
        let outcome = match &asked {
            Ok(asked) => run(&node, &message.subject[verb_at..], asked).await,
            Err(error) => Err((BadRequest, format!(r#"the body must be like {{"module": "shop"}}: {error}"#))),
        };
        let module = asked.ok().and_then(|asked| node.module(&asked.module));
        let module = module.as_ref().map_or("", |served| &served.counter.module);
        match (to, outcome) {
            (Some(to), Ok(answer)) => node.bus.answer_json(to, module, &answer),
            (Some(to), Err((kind, message))) => node.bus.fail(to, module, kind, &message),
            (None, _) => {}
        }
        drop(place);
    });
}

async fn run(node: &Arc<Node>, verb: &str, asked: &Asked) -> Result<Value, (ErrorKind, String)> {
    let missing = || (UnknownTool, format!("the node {} serves no module {:.80?}", node.bus.node, asked.module));
    let module = || node.module(&asked.module).ok_or_else(missing);
    match verb {
        "status" => Ok(status(node).await),
        "calls" => {
            let calls = module()?.module.calls().into_iter();
            Ok(calls
                .map(|call| json!({"tool": call.tool, "age_ms": call.age.as_millis(), "queued": call.queued}))
                .collect())
        }
        "logs" => {
            let lines = module()?.module.log(asked.after).into_iter();
            let time = |time| humantime::format_rfc3339_millis(time).to_string();
            Ok(lines.map(|line| json!({"number": line.number, "time": time(line.time), "text": line.text})).collect())
        }
        "restart" => module()?.module.replace(None).await.map(|()| json!({})).map_err(|cause| (Unavailable, cause)),
        "reload" => reload::reload(node).await.map(|report| json!(report)).map_err(|cause| (BadRequest, cause)),
        _ => Err((UnknownTool, format!("no command {verb:.80?}; there are status, calls, logs, restart and reload"))),
    }
}

async fn status(node: &Node) -> Value {
    let all = node.all();
    // Memory comes from many small reads of /proc, which calls should not wait for.
    let modules =
        tokio::task::spawn_blocking(move || all.iter().map(|served| module_status(served)).collect::<Vec<_>>());
    json!({
        "node": node.bus.node,
        "version": crate::VERSION,
        "pid": std::process::id(),
        "uptime_ms": node.started.elapsed().as_millis(),
        "unready": node.unready(),
        "modules": modules.await.unwrap_or_default(),
    })
}

fn module_status(served: &Served) -> Value {
    let (status, stats) = (served.module.status(), served.module.stats());
    json!({
        "name": served.counter.module,
        "state": state_name(status.state),
        "version": status.listing.as_ref().and_then(|listing| listing.version.as_ref()),
        "pids": status.pids(),
        "uptime_ms": status.since.map(|since| since.elapsed().as_millis()),
        "memory": status.memory(),
        "launches": status.launches,
        "calls": stats.rows().map(|(_, row)| row.calls).sum::<u64>(),
        "errors": stats.rows().flat_map(|(_, row)| row.failures.values()).sum::<u64>(),
        "call_time_us": stats.rows().map(|(_, row)| row.time.as_micros() as u64).sum::<u64>(),
        "in_flight": stats.in_flight,
        "queued": stats.queued,
        "last_cause": status.last_cause,
    })
}
