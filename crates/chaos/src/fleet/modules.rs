//! What each node serves.

use crate::SIZE;
use crate::history::{CALL_TIMEOUT, MOST_FOR_BOB};
use mesh_testkit::module;

pub(crate) const STREAM: &str = "MESH_EVENTS";
/// The modules whose bundles get callers' calls, and keep a journal of them.
pub(super) const JOURNALS: [&str; 6] = ["work", "cron", "vault", "desk", "notes", "shop"];
pub(crate) const ALL: [&str; 8] = ["work", "cron", "audit", "vault", "desk", "notes", "shop", "far"];

/// `version` is that of the module that wants the exclusive seat.
pub(super) fn configuration(metrics_port: u16, remote_url: &str, version: &str) -> String {
    let limits = format!("call_timeout = '{CALL_TIMEOUT:?}'\nstop_timeout = '1s'");
    let asks = format!("asks = ['elicitation']\nask_timeout = '{CALL_TIMEOUT:?}'\n{limits}");
    let node = format!(
        "seat_lease = '1s'
        events = {{ stream = '{STREAM}', replicas = {SIZE}, publish_timeout = '1500ms' }}
        audit = {{ file = 'state/audit.jsonl', arguments = true }}
        http = {{ listen = '127.0.0.1:{metrics_port}' }}
        callers = {{ groups = {{ ops = ['ann'] }} }}

        [modules.work]
        command = './work'
        seats = ['mailer']
        {limits}

        [modules.shop]
        command = './shop'
        probation = '3s'
        health = {{ tool = 'who', every = '500ms', failures = 2 }}
        {limits}

        [modules.far]
        url = '{remote_url}'
        {limits}
        "
    );

    let cron = ["--tool", "scheduler.tick", "--descend", "setsid", "--version", version];
    let reaction = "on = [{ event = 'work.tick', tool = 'echo', max_deliver = 1000 }]";
    let rules = format!(
        "access = [
            {{ callers = ['group:ops'] }},
            {{ callers = ['bob'], tools = ['sleep'], when = 'args.amount <= {MOST_FOR_BOB}' }},
        ]"
    );
    [
        node,
        module("cron", &cron, &format!("exclusive_seats = ['scheduler']\n{limits}")),
        module("audit", &[], &format!("{reaction}\n{limits}")),
        module("vault", &[], &format!("{rules}\n{limits}")),
        module("desk", &[], &asks),
        // A short life, so that a client which rests loses its session with no fault.
        module("notes", &[], &format!("isolate = 'session'\nmax_children = 8\nidle_timeout = '5s'\n{asks}")),
    ]
    .concat()
}
