//! The puppet's tools: their list, and what each does.

use crate::{LIFETIME, descendants, flags::FLAGS, library, wire};
use serde_json::{Value, json, value::RawValue};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Condvar, LazyLock, Mutex};
use std::{env, fs::File, path::Path, process, thread, time::Duration};

const BUILT_IN: &str = "echo typed who raw structured big sleep hold release progress crash wedge close_stdout write \
                        publish ask respond log relist env descend";

static EXTRA: LazyLock<Mutex<Vec<String>>> = LazyLock::new(|| Mutex::new(FLAGS.all("tool").map(Into::into).collect()));
static RELEASED: (Mutex<BTreeSet<String>>, Condvar) = (Mutex::new(BTreeSet::new()), Condvar::new());

pub(crate) fn page(number: usize) -> String {
    if let Some(raw) = FLAGS.all("list").nth(number) {
        return raw.replace('\n', " ");
    }
    let extra = EXTRA.lock().unwrap();
    let built_in = BUILT_IN
        .split(' ')
        .chain(library::TOOLS.into_iter().filter(|_| FLAGS.has("library")))
        .filter(|_| !FLAGS.has("bare"));
    let mut all: Vec<_> = built_in.chain(extra.iter().map(String::as_str)).map(describe).collect();
    for number in 0..FLAGS.number("many").unwrap_or(0) {
        all.push(json!({"name": format!("tool_{number}_{}", "x".repeat(50)), "description": "x".repeat(1000)}));
    }
    let mut pages = all.chunks(FLAGS.number("page").map_or(usize::MAX, |size| size as usize)).skip(number);
    let mut page = json!({"tools": pages.next().unwrap_or_default()});
    if pages.next().is_some() {
        page["nextCursor"] = json!((number + 1).to_string());
    }
    page.to_string()
}

fn describe(name: &str) -> Value {
    let mut tool =
        json!({"name": name, "description": format!("The puppet's {name}."), "inputSchema": {"type": "object"}});
    match name {
        "structured" => tool["outputSchema"] = json!({"type": "object"}),
        "task" => tool["execution"] = json!({"taskSupport": "required"}),
        "typed" => {
            let types = ["string", "integer", "number", "boolean", "array", "object"];
            tool["inputSchema"]["properties"] = types.iter().map(|kind| (*kind, json!({"type": kind}))).collect();
        }
        _ => {}
    }
    tool
}

pub(crate) fn call(message: Value, line: String) {
    let call = Call { message, line };
    if is_out_of_order(call.name()) {
        let text = format!("version {} is out of order", FLAGS.version());
        let result = json!({"content": [{"type": "text", "text": text}], "isError": true});
        return wire::reply(&call.message["id"], "result", result);
    }
    if FLAGS.has("library") && library::TOOLS.contains(&call.name()) {
        return library::call(&call.message["id"], &call.message["params"]);
    }

    let waits_for_node = matches!(call.name(), "publish" | "ask");
    let slow = matches!(call.name(), "sleep" | "hold" | "progress" | "write");
    if waits_for_node || slow && !FLAGS.has("serial") {
        thread::spawn(move || call.run());
    } else {
        call.run();
    }
}

fn is_out_of_order(tool: &str) -> bool {
    let exists = |file: &str| Path::new(file).exists() || Path::new(&format!("{file}.{}", process::id())).exists();
    FLAGS.all("fail").any(|failing| failing == tool || failing == "*") && FLAGS.one("while").is_none_or(exists)
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(object).ok()?.get(name).map(|raw| raw.get())
}

struct Call {
    message: Value,
    line: String,
}

impl Call {
    fn name(&self) -> &str {
        self.message["params"]["name"].as_str().unwrap_or_default()
    }

    fn argument(&self, name: &str) -> &Value {
        &self.message["params"]["arguments"][name]
    }

    fn number(&self, name: &str, default: u64) -> u64 {
        self.argument(name).as_u64().unwrap_or(default)
    }

    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.argument(name).as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    fn raw_arguments(&self) -> &str {
        member(&self.line, "params").and_then(|params| member(params, "arguments")).unwrap_or("null")
    }

    fn answer(&self, text: impl Display) {
        wire::reply(&self.message["id"], "result", json!({"content": [{"type": "text", "text": text.to_string()}]}));
    }

    fn who(&self) {
        let params = &self.message["params"];
        self.answer(json!({
            "pid": process::id(), "version": FLAGS.version(),
            "module": env::var("MESH_MODULE").ok(), "node": env::var("MESH_NODE").ok(),
            "tool": self.name(), "arguments": params["arguments"], "meta": params["_meta"], "line": self.line,
        }));
    }

    fn run(&self) {
        let pause = Duration::from_millis(self.number("ms", 0));
        match self.name() {
            "echo" | "typed" => return self.answer(self.raw_arguments()),
            "raw" | "structured" => {
                let kind = if self.argument("error").is_null() { "result" } else { "error" };
                return wire::reply(&self.message["id"], kind, member(self.raw_arguments(), kind).unwrap_or("{}"));
            }
            "respond" => {
                return wire::send(
                    self.argument("line").as_str().unwrap().replace("ID", &self.message["id"].to_string()),
                );
            }
            "big" => {
                let text = "x".repeat(self.number("bytes", 0) as usize);
                let result = format_args!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
                return wire::reply(&self.message["id"], "result", result);
            }
            "publish" => return self.answer(self.publish()),
            "ask" => {
                let params = member(self.raw_arguments(), "params").unwrap_or("{}");
                let answer = wire::ask(self.argument("id"), self.argument("method").as_str().unwrap(), params);
                return self.answer(answer.recv().unwrap());
            }
            "env" => {
                let (vars, args): (BTreeMap<_, _>, Vec<_>) = (env::vars().collect(), env::args().skip(1).collect());
                return self.answer(json!({"env": vars, "cwd": env::current_dir().unwrap(), "args": args}));
            }
            "descend" => return self.answer(self.texts("shapes").map(descendants::start).collect::<Value>()),
            "sleep" => thread::sleep(pause),
            "hold" => {
                self.hold();
                if let Some(line) = self.argument("stdout").as_str() {
                    return wire::send(line);
                }
            }
            "release" => {
                RELEASED.0.lock().unwrap().insert(self.argument("key").to_string());
                RELEASED.1.notify_all();
            }
            "progress" => self.progress(pause),
            "crash" => self.crash(),
            "wedge" => {
                self.argument("stderr").as_str().into_iter().for_each(|text| eprintln!("{text}"));
                thread::sleep(LIFETIME);
            }
            "close_stdout" => rustix::stdio::dup2_stdout(File::create("/dev/null").unwrap()).unwrap(),
            "write" => (0..self.number("times", 1)).for_each(|_| {
                self.argument("stdout").as_str().into_iter().for_each(wire::send);
                self.argument("stderr").as_str().into_iter().for_each(|text| eprintln!("{text}"));
            }),
            "log" => wire::notify("notifications/message", self.raw_arguments()),
            "relist" => {
                *EXTRA.lock().unwrap() = self.texts("tools").map(Into::into).collect();
                wire::notify("notifications/tools/list_changed", "{}");
            }
            _ => {}
        }
        self.who();
        if matches!(self.name(), "hold" | "progress") {
            self.argument("stderr").as_str().into_iter().for_each(|text| eprintln!("{text}"));
        }
    }

    fn hold(&self) {
        if let Some(file) = self.argument("file").as_str() {
            return crate::await_file(file);
        }
        let key = self.argument("key").to_string();
        drop(RELEASED.1.wait_timeout_while(RELEASED.0.lock().unwrap(), LIFETIME, |keys| !keys.contains(&key)));
    }

    fn progress(&self, pause: Duration) {
        let (token, total) = (&self.message["params"]["_meta"]["progressToken"], self.number("steps", 1));
        let pad = " ".repeat(self.number("pad", 0) as usize);
        self.argument("file").as_str().into_iter().for_each(crate::await_file);
        for step in 1..=total {
            thread::sleep(pause);
            if !token.is_null() {
                let report = json!({"progressToken": token, "progress": step, "total": total, "message": format!("step {step}{pad}")});
                wire::notify("notifications/progress", report);
            }
        }
    }

    fn crash(&self) -> ! {
        if self.argument("answer") == true {
            self.who();
        }
        self.argument("stderr").as_str().into_iter().for_each(|text| eprintln!("{text}"));
        if let Some(signal) = self.argument("signal").as_i64() {
            signal_hook::low_level::emulate_default_handler(signal as i32).unwrap();
        }
        process::exit(self.number("code", 1) as i32)
    }

    fn publish(&self) -> Value {
        let mut params: BTreeMap<String, Box<RawValue>> = serde_json::from_str(self.raw_arguments()).unwrap();
        let (many, notify) = (params.remove("count").is_some(), params.remove("notify").is_some());
        let mut asked = Vec::new();
        for n in 0..self.number("count", 1) {
            if many {
                params.insert("data".into(), RawValue::from_string(format!(r#"{{"n":{n}}}"#)).unwrap());
            }
            let params = serde_json::to_string(&params).unwrap();
            if notify {
                wire::notify("mesh/publish", params);
            } else {
                asked.push(wire::ask(&Value::Null, "mesh/publish", params));
            }
        }
        let mut answers = asked.iter().map(|answer| answer.recv().unwrap());
        if many { answers.collect() } else { answers.next().unwrap_or_default() }
    }
}
