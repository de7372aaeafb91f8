//! A short run of `just chaos`, and proof that its checker can fail.

use crate::BINARY;
use mesh_chaos::{Execution, History, Kind, Promise, Reply, Route, check};

/// A call on this route that ran and succeeded.
fn success(history: &History, route: Route) -> impl DoubleEndedIterator<Item = usize> {
    let mut runs: Vec<_> = history.executions.iter().enumerate().collect();
    runs.retain(|(_, run)| history.calls[run.call].route == route && history.calls[run.call].succeeded());
    runs.sort_by_key(|(_, run)| run.at);
    runs.into_iter().map(|(at, _)| at)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn twenty_faults_break_no_promise_and_each_planted_violation_is_caught() {
    let logs = crate::site();
    let real = mesh_chaos::run(BINARY.as_ref(), 20, 1, logs.folder()).await;
    let verdict = check(&real);
    assert!(verdict.violations.is_empty(), "{verdict}");

    let caught = |promise: Promise, what: &str, plant: &dyn Fn(&mut History)| {
        let mut history = real.clone();
        plant(&mut history);
        let verdict = check(&history);
        assert!(verdict.violations.iter().any(|(broken, _)| *broken == promise), "{what} passed:\n{verdict}");
    };
    let run = &real.executions[success(&real, Route::Tool).next_back().unwrap()];
    let replied = |replies: Vec<Reply>| move |history: &mut History| history.calls[run.call].replies = replies.clone();
    let answer = Reply::Answer { call: run.call, pid: run.pid };
    caught(Promise::RunOnce, "a second run", &|h| h.executions.push(Execution { pid: 0, ..run.clone() }));
    caught(Promise::RunOnce, "another's answer", &replied(vec![Reply::Answer { call: run.call + 1, pid: run.pid }]));
    caught(Promise::RunOnce, "a run that was denied", &replied(vec![Reply::Failed("unavailable".into())]));
    caught(Promise::RunOnce, "an answer without a run", &|h| h.executions.retain(|other| other.call != run.call));
    caught(Promise::AnsweredOnce, "a second reply", &replied(vec![answer.clone(), answer]));
    caught(Promise::AnsweredOnce, "a lost reply", &|h| {
        h.calls.iter_mut().rev().take(500).for_each(|c| c.replies.clear())
    });
    let first = real.executions[success(&real, Route::Tool).next().unwrap()].call;
    caught(Promise::AnsweredOnce, "one reply lost while only bundles suffered", &|h| {
        h.faults.retain(|fault| fault.severed.is_empty() && fault.kind != Kind::KillServer);
        h.calls[first].replies.clear();
    });

    let event = real.calls.iter().find_map(|call| call.acknowledged()).unwrap();
    caught(Promise::StoredOnce, "a lost event", &|h| h.stored.retain(|id| id != event));
    caught(Promise::StoredOnce, "an event stored twice", &|h| h.stored.push(event.clone()));
    caught(Promise::StoredOnce, "a missed reaction", &|h| _ = h.reacted.remove(event));

    let ticks: Vec<_> = success(&real, Route::Exclusive).collect();
    let (oldest, newest) = (&real.executions[ticks[0]], ticks[ticks.len() - 1]);
    caught(Promise::Fenced, "a deposed holder", &|h| {
        let sent = h.executions[newest].at + 1;
        h.executions.push(Execution { call: h.calls.len(), at: sent, ..oldest.clone() });
        h.calls.push(mesh_chaos::Call { sent, replies: Vec::new(), ..h.calls[oldest.call].clone() });
    });
    caught(Promise::Fenced, "no token", &|h| h.executions[newest].token = None);
    caught(Promise::Fenced, "a shared token", &|h| h.executions.push(Execution { node: 9, ..oldest.clone() }));
    caught(Promise::NothingLeft, "a stray process", &|h| h.left.push(4242));
    caught(Promise::Exercised, "a run without cuts", &|h| h.faults.retain(|fault| fault.kind != Kind::Cut));
    caught(Promise::Exercised, "an empty run", &|h| *h = History::default());
}
