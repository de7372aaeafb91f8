mod questions;
mod turns;

use super::children::MOST_ATTEMPTS;
use super::*;
use crate::call::FailureKind::*;
use crate::secrets::Secrets;
use proptest::prelude::*;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::time::Duration;

/// A caller that is known by its number.
struct Numbered(String);

impl Caller for Numbered {
    fn answer(self: Box<Self>, _: Result<Answer, Failure>) {}

    fn key(&self) -> Option<&str> {
        Some(&self.0)
    }
}

/// A dispatcher, and a clock that moves only when told to.
struct Rig {
    dispatcher: Dispatcher,
    now: Instant,
    calls: u64,
}

impl Rig {
    fn new(mut keys: Value, children: u64) -> Self {
        keys["command"] = json!("shop");
        let config = ModuleConfig::from_table("shop", keys, "mesh.toml".as_ref()).unwrap();
        let fence = |seat: &str| Some(if seat == "held" { Ok(7) } else { Err("not here".to_owned()) });
        let mut rig = Self {
            dispatcher: Dispatcher::new(config.into(), Box::new(fence), Instant::now()),
            now: Instant::now(),
            calls: 0,
        };
        for child in 1..=children {
            rig.add_child(child);
        }
        rig
    }

    fn add_child(&mut self, child: Generation) {
        let tools = ["echo", "slow", "held.tick", "lost.tick"].map(|name| json!({"name": name}));
        let listing = serde_json::from_str(&json!({"revision": "", "tools": tools}).to_string()).unwrap();
        self.dispatcher.connect(child, Arc::new(Secrets::new(&["hunter2-größe".to_owned()])));
        self.dispatcher.set_tools(child, &listing, "");
        self.dispatcher.serve(child);
        self.dispatcher.dispatch();
    }

    /// Submits the next call. Its number is its key, and the argument `n`.
    fn submit(&mut self, tool: &str, change: impl FnOnce(&mut Call)) {
        self.calls += 1;
        let mut call = Call::new(tool, json!({"n": self.calls}).to_string().into());
        change(&mut call);
        self.dispatcher.submit(call, Box::new(Numbered(self.calls.to_string())), self.now);
    }

    fn call(&mut self) {
        self.submit("echo", |_| {});
    }

    /// Writes all that waits for a child, and returns the calls among it.
    fn write(&mut self, child: Generation) -> Vec<Value> {
        let Some(connection) = self.dispatcher.connection(child) else { return Vec::new() };
        let mut slices = [IoSlice::new(&[]); 8];
        let filled = connection.output(&mut slices);
        let bytes: Vec<u8> = slices[..filled].iter().flat_map(|slice| slice.to_vec()).collect();
        connection.advance(bytes.len());

        let messages = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap);
        messages.filter(|message| message["method"] == "tools/call").collect()
    }

    fn numbers_written(&mut self, child: Generation) -> Vec<u64> {
        self.write(child).iter().map(number_of).collect()
    }

    fn respond(&mut self, child: Generation, id: u64, result: &str) {
        let line = Bytes::from(format!(r#"{{"id":{id},"result":{result}}}"#));
        assert!(self.dispatcher.receive(child, &line, str::from_utf8(&line).unwrap(), self.now).is_empty());
        self.dispatcher.dispatch();
    }

    fn cancel(&mut self, key: &str) {
        self.dispatcher.cancel(&|_, other| other == key);
    }

    fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        if self.dispatcher.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.dispatcher.expire(self.now);
        }
    }

    fn outcomes(&mut self) -> Vec<(u64, Result<Answer, Failure>)> {
        let mut outcomes = Vec::new();
        for output in self.dispatcher.take_outputs() {
            if let Output::Finished(Finished { caller, outcome, .. }) = output {
                outcomes.push((caller.key().unwrap().parse().unwrap(), outcome));
            }
        }
        outcomes.sort_by_key(|(number, _)| *number);
        outcomes
    }

    /// The calls that have finished, each with its kind of failure.
    fn finished(&mut self) -> Vec<(u64, Option<FailureKind>)> {
        let kind = |outcome: Result<_, Failure>| outcome.err().map(|failure| failure.kind);
        self.outcomes().into_iter().map(|(number, outcome)| (number, kind(outcome))).collect()
    }
}

fn number_of(call: &Value) -> u64 {
    call["params"]["arguments"]["n"].as_u64().unwrap()
}

#[test]
fn calls_go_to_the_least_busy_child_then_to_the_queue_and_then_are_refused() {
    let mut rig = Rig::new(json!({"max_in_flight": 2, "max_queued": 1}), 2);
    for _ in 0..6 {
        rig.call();
    }
    assert_eq!([rig.numbers_written(1), rig.numbers_written(2)], [[1, 3], [2, 4]]);
    assert_eq!(rig.finished(), [(6, Some(Busy))]);

    rig.respond(2, 1, "{}");
    assert_eq!(rig.finished(), [(2, None)]);
    assert_eq!(rig.numbers_written(2), [5]);
}

#[test]
fn with_no_child_one_call_is_let_in_and_asks_for_one() {
    let mut rig = Rig::new(json!({"max_queued": 0}), 0);
    rig.dispatcher.set_lacks_children(true);
    rig.call();
    assert!(matches!(rig.dispatcher.take_outputs()[..], [Output::DeadlineMoved, Output::Demand]));

    rig.call();
    assert_eq!(rig.finished(), [(2, Some(Busy))]);
}

#[test]
fn a_late_call_is_busy_if_it_never_ran_and_a_timeout_if_it_may_have() {
    let mut rig = Rig::new(json!({"max_in_flight": 1, "call_timeout": "1s"}), 1);
    rig.call();
    rig.call();
    rig.pass(999);
    assert_eq!(rig.finished(), []);

    rig.pass(1);
    assert_eq!(rig.finished(), [(1, Some(Timeout)), (2, Some(Busy))]);
    assert_eq!(rig.dispatcher.next_deadline(), None);
}

#[test]
fn only_the_modules_own_timeout_casts_doubt_on_a_child() {
    let mut rig = Rig::new(json!({"call_timeout": "1s"}), 1);
    let doubted = |rig: &mut Rig| rig.dispatcher.take_outputs().iter().any(|o| matches!(o, Output::TimedOut(1)));
    rig.submit("echo", |call| call.timeout = Some(Duration::from_millis(10)));
    rig.call();

    rig.pass(10);
    assert!(!doubted(&mut rig));
    rig.pass(990);
    assert!(doubted(&mut rig));
}

#[test]
fn a_silent_child_gets_no_new_call_and_is_wedged_only_when_all_that_it_was_sent_is_late() {
    for is_cancelled in [false, true] {
        let mut rig = Rig::new(json!({"call_timeout": "1s", "tools": {"slow": {"call_timeout": "20s"}}}), 1);
        rig.submit("slow", |_| {});
        rig.call();
        if is_cancelled {
            rig.cancel("1");
        }
        rig.pass(19_999);
        rig.dispatcher.mark_silent(1);
        assert!(rig.dispatcher.has_call_in_time(1, rig.now));

        rig.call();
        assert_eq!(rig.numbers_written(1), [1, 2]);
        rig.pass(1);
        assert!(!rig.dispatcher.has_call_in_time(1, rig.now));
        assert_eq!(&*rig.dispatcher.stuck_call(1).unwrap().tool, "slow");

        rig.dispatcher.note_output(1);
        rig.dispatcher.dispatch();
        assert_eq!(rig.numbers_written(1), [3]);
    }
}

#[test]
fn a_child_is_not_stuck_in_a_call_that_a_later_one_has_overtaken() {
    let mut rig = Rig::new(json!({"call_timeout": "1s", "tools": {"slow": {"call_timeout": "20s"}}}), 1);
    rig.submit("slow", |_| {});
    rig.call();
    rig.call();
    rig.cancel("1");
    rig.respond(1, 2, "{}");

    rig.pass(1000);
    assert!(!rig.dispatcher.has_call_in_time(1, rig.now));
    assert_eq!(&*rig.dispatcher.stuck_call(1).unwrap().tool, "echo");
}

#[test]
fn the_nearest_name_is_looked_for_twenty_times_a_second() {
    let mut rig = Rig::new(json!({}), 1);
    for _ in 0..2 {
        for _ in 0..200 {
            rig.submit("ecoh", |_| {});
        }
        let messages = rig.outcomes().into_iter().map(|(_, outcome)| outcome.unwrap_err().message);
        assert_eq!(messages.filter(|message| message.ends_with(r#"the nearest is "echo""#)).count(), 20);
        rig.pass(1000);
    }
}

#[test]
fn progress_moves_the_deadline_up_to_max_call_timeout() {
    let mut rig = Rig::new(json!({"call_timeout": "1s", "max_call_timeout": "2500ms"}), 1);
    rig.call();
    for _ in 0..3 {
        rig.pass(800);
        rig.dispatcher.progress(1, 1, "{}".to_owned(), rig.now);
    }
    rig.pass(99);
    assert_eq!(rig.finished(), []);

    rig.pass(1);
    assert_eq!(rig.finished(), [(1, Some(Timeout))]);
}

#[test]
fn calls_that_a_dead_child_never_got_go_to_the_next_in_order_but_not_for_ever() {
    let mut rig = Rig::new(json!({}), 1);
    rig.call();
    rig.write(1);
    rig.call();
    rig.call();
    rig.dispatcher.disconnect(1, "it died");
    assert_eq!(rig.finished(), [(1, Some(Exited))]);

    rig.add_child(2);
    assert_eq!(rig.numbers_written(2), [2, 3]);

    let mut rig = Rig::new(json!({}), 0);
    rig.call();
    for child in 1..=u64::from(MOST_ATTEMPTS) {
        assert_eq!(rig.finished(), []);
        rig.add_child(child);
        rig.dispatcher.disconnect(child, "it died");
    }
    assert_eq!(rig.finished(), [(1, Some(Exited))]);
}

#[test]
fn a_draining_child_gets_no_call_and_is_reported_once_it_has_answered() {
    let mut rig = Rig::new(json!({}), 1);
    let drained = |rig: &mut Rig| rig.dispatcher.take_outputs().iter().any(|o| matches!(o, Output::Drained(1)));
    rig.call();
    rig.dispatcher.drain(1);
    rig.call();
    assert_eq!(rig.numbers_written(1), [1]);
    assert!(!drained(&mut rig));

    rig.respond(1, 1, "{}");
    assert!(drained(&mut rig));
}

#[test]
fn an_exclusive_seats_call_carries_the_token_or_is_not_sent() {
    let mut rig = Rig::new(json!({"exclusive_seats": ["held", "lost"]}), 1);
    rig.submit("lost.tick", |_| {});
    rig.submit("held.tick", |_| {});

    assert_eq!(rig.finished(), [(1, Some(Unavailable))]);
    assert_eq!(rig.write(1)[0]["params"]["_meta"], json!({"mesh/fencing-token": 7}));
}

#[test]
fn an_unknown_name_waits_while_the_tools_are_listed_again() {
    let mut rig = Rig::new(json!({}), 1);
    rig.dispatcher.set_tools_stale(1, true);
    rig.submit("new", |_| {});
    assert_eq!(rig.finished(), []);

    rig.dispatcher.set_tools_stale(1, false);
    assert_eq!(rig.finished(), [(1, Some(UnknownTool))]);
}

#[test]
fn a_whole_result_that_is_an_error_is_masked_and_marked_as_one() {
    let mut rig = Rig::new(json!({}), 1);
    rig.submit("echo", |call| call.whole = true);
    rig.respond(1, 1, r#"{"isError":true,"content":[{"text":"bad key hunter2-gr\u00f6\u00dfe"}],"n":1.50}"#);

    let answer = rig.outcomes().remove(0).1.unwrap();
    assert_eq!(answer.body, r#"{"isError":true,"content":[{"text":"bad key ***"}],"n":1.50}"#);
    assert_eq!(answer.tool_error.as_deref(), Some("bad key ***"));
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn in_any_history_each_call_is_answered_once_in_time_and_sent_at_most_once(
        steps in prop::collection::vec((0..14u8, 0..600u64), 0..150)
    ) {
        let mut rig = Rig::new(json!({"max_in_flight": 2, "max_queued": 3, "call_timeout": "1s"}), 1);
        let mut children = 1;
        let mut deadlines = BTreeMap::new();
        let mut sent = BTreeSet::new();
        let mut never_ran = BTreeSet::new();

        for (kind, number) in steps {
            let child = children - (number % 2).min(children - 1);
            match kind {
                0..=3 => {
                    let timeout = Duration::from_millis(number * 3);
                    rig.submit(if number % 9 == 0 { "unknown" } else { "echo" }, |call| call.timeout = Some(timeout));
                    deadlines.insert(rig.calls, rig.now + timeout.min(Duration::from_secs(1)));
                }
                4 | 5 => {
                    for number in rig.numbers_written(child) {
                        prop_assert!(sent.insert(number), "call {number} was sent twice");
                    }
                }
                6 | 7 => rig.respond(child, number % 8, "{}"),
                8 => rig.pass(number),
                9 => rig.cancel(&(rig.calls - (number % 4).min(rig.calls)).to_string()),
                10 => rig.dispatcher.disconnect(child, "it died"),
                11 => rig.dispatcher.drain(child),
                12 => rig.dispatcher.set_refusal((number % 4 == 0).then_some("it cannot start")),
                _ => {
                    children += 1;
                    rig.add_child(children);
                }
            }

            for (number, kind) in rig.finished() {
                prop_assert!(deadlines.remove(&number).is_some(), "call {number} was answered twice");
                if matches!(kind, Some(Busy | Unavailable | UnknownTool)) {
                    never_ran.insert(number);
                }
            }
            let dispatcher = &rig.dispatcher;
            prop_assert!(never_ran.is_disjoint(&sent));
            prop_assert!(deadlines.values().all(|deadline| *deadline > rig.now));
            prop_assert_eq!(dispatcher.queued() + dispatcher.in_flight(), deadlines.len());
            prop_assert_eq!(dispatcher.queued_bytes, dispatcher.queue.iter().map(|r| r.arguments.size()).sum::<usize>());
            prop_assert!(dispatcher.children.iter().all(|child| child.requests().count() <= 2));
            prop_assert!(dispatcher.queue.front().is_none() || !dispatcher.children.iter().any(|child| child.has_room(2)));
        }
    }
}
