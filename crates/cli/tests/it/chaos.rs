//! A short run of `./dev chaos`, and proof that its checker can fail.

use crate::BINARY;
use mesh_chaos::{Call, Entry, Execution, History, Kind, Promise, Question, Reply, Route, check};

const SEED: u64 = 1;

/// A clean history, in which violations are planted.
struct Real(History);

impl Real {
    #[track_caller]
    fn catches(&self, promise: Promise, what: &str, plant: impl FnOnce(&mut History)) {
        let mut history = self.0.clone();
        plant(&mut history);
        let verdict = check(&history);
        assert!(verdict.violations.iter().any(|(broken, _)| *broken == promise), "{what} passed:\n{verdict}");
    }

    /// The places of the executions on this route whose calls succeeded, in the order of time.
    fn successes(&self, route: Route) -> Vec<usize> {
        let History { calls, executions, .. } = &self.0;
        let mut places: Vec<_> = (0..executions.len()).collect();
        places.retain(|at| calls[executions[*at].call].route == route && calls[executions[*at].call].succeeded());
        places.sort_by_key(|at| executions[*at].at);
        places
    }

    /// The last of those, by a gateway or not. No fault is near it.
    fn last(&self, route: Route, by_gateway: bool) -> &Execution {
        let mut runs = self.successes(route).into_iter().map(|at| &self.0.executions[at]);
        runs.rfind(|run| matches!(self.0.calls[run.call].entry, Entry::Gateway { .. }) == by_gateway).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn forty_faults_break_no_promise_and_each_planted_violation_is_caught() {
    let logs = crate::site();
    let real = Real(mesh_chaos::run(BINARY.as_ref(), 40, SEED, logs.folder()).await);
    let verdict = check(&real.0);
    assert!(verdict.violations.is_empty(), "{verdict}");

    plant_among_replies(&real);
    plant_among_events_and_tokens(&real);
    plant_among_callers(&real);
    plant_among_sessions(&real);
    plant_among_audit_records(&real);
    real.catches(Promise::NothingLeft, "a stray process", |h| h.left.push(4242));
    real.catches(Promise::Recovers, "a slow recovery", |h| h.recoveries[0].millis = 31_000);
    real.catches(Promise::Exercised, "a run without splits", |h| h.faults.retain(|fault| fault.kind != Kind::Split));
    real.catches(Promise::Exercised, "a run without a rollback", |h| h.rollbacks = 0);
    real.catches(Promise::Exercised, "an empty run", |h| *h = History::default());
}

fn plant_among_replies(real: &Real) {
    for by_gateway in [false, true] {
        let run = real.last(Route::Tool, by_gateway);
        let replied = |replies: Vec<Reply>| move |history: &mut History| history.calls[run.call].replies = replies;
        let answer = Reply::Answer { call: run.call, pid: run.pid };

        real.catches(Promise::RunOnce, "a second run", |h| h.executions.push(Execution { pid: 0, ..run.clone() }));
        real.catches(Promise::RunOnce, "a run that was denied", replied(vec![Reply::Failed("unavailable".into())]));
        real.catches(Promise::RunOnce, "an answer without a run", |h| h.executions.retain(|e| e.call != run.call));
        real.catches(Promise::RightCaller, "another's answer", replied(vec![Reply::Answer { call: 0, pid: run.pid }]));
        real.catches(Promise::AnsweredOnce, "a second reply", replied(vec![answer.clone(), answer]));
        real.catches(Promise::AnsweredOnce, "a lost reply", replied(Vec::new()));
    }
}

fn plant_among_events_and_tokens(real: &Real) {
    let event = real.0.calls.iter().find_map(Call::acknowledged).unwrap();
    real.catches(Promise::StoredOnce, "a lost event", |h| h.stored.retain(|id| id != event));
    real.catches(Promise::StoredOnce, "an event stored twice", |h| h.stored.push(event.clone()));
    real.catches(Promise::StoredOnce, "a missed reaction", |h| _ = h.reacted.remove(event));

    let ticks = real.successes(Route::Exclusive);
    let (oldest, newest) = (&real.0.executions[ticks[0]], ticks[ticks.len() - 1]);
    real.catches(Promise::Fenced, "a deposed holder", |h| {
        let sent = h.executions[newest].at + 1;
        h.executions.push(Execution { call: h.calls.len(), at: sent, ..oldest.clone() });
        h.calls.push(Call { sent, replies: Vec::new(), ..h.calls[oldest.call].clone() });
    });
    real.catches(Promise::Fenced, "no token", |h| h.executions[newest].token = None);
    real.catches(Promise::Fenced, "a shared token", |h| h.executions.push(Execution { node: 9, ..oldest.clone() }));
}

fn plant_among_callers(real: &Real) {
    let guarded = real.last(Route::Guarded, false).call;
    real.catches(Promise::Guarded, "a forbidden call that ran", |h| h.calls[guarded].caller = "eve".into());
    real.catches(Promise::Guarded, "a granted call that was forbidden", |h| {
        h.calls[guarded].replies = vec![Reply::Failed("forbidden".into())];
    });
    real.catches(Promise::RightCaller, "a false name", |h| h.executions[0].caller = "zed".into());

    let asked = real.last(Route::SessionQuestion, true).call;
    let heard = real.0.questions.iter().find(|question| question.about == asked).unwrap();
    let other_session = Entry::Gateway { number: 0, session: usize::MAX };
    real.catches(Promise::RightCaller, "a question to another caller", |h| {
        h.questions.push(Question { caller: "zed".into(), ..heard.clone() });
    });
    real.catches(Promise::RightCaller, "a question to another session", |h| {
        h.questions.push(Question { entry: other_session, ..heard.clone() });
    });
    real.catches(Promise::RightCaller, "the answer to another question", |h| {
        h.calls[asked].replies = vec![Reply::Asked(Some(Question { about: 0, ..heard.clone() }))];
    });
}

fn plant_among_sessions(real: &Real) {
    let run = real.last(Route::Session, true);
    real.catches(Promise::RightCaller, "a child of two sessions", |h| {
        h.executions.push(Execution { call: h.calls.len(), ..run.clone() });
        h.calls.push(Call { entry: Entry::Gateway { number: 0, session: usize::MAX }, ..h.calls[run.call].clone() });
    });
    real.catches(Promise::LossTold, "losses that were not told", |h| {
        for call in &mut h.calls {
            call.replies.retain(|reply| *reply != Reply::Failed("session_lost".into()));
        }
    });
}

fn plant_among_audit_records(real: &Real) {
    // The last run of a node was not killed, and its disk was never full.
    let call = real.last(Route::Tool, false).call;
    let life = real.0.lives.iter().position(|life| life.audited.iter().any(|(number, _)| *number == call)).unwrap();

    real.catches(Promise::Audited, "a missing record", |h| h.lives[life].audited.retain(|record| record.0 != call));
    real.catches(Promise::Audited, "a loss that was counted, but had no cause", |h| {
        h.lives[life].audited.retain(|record| record.0 != call);
        h.lives[life].records_lost += 1;
    });
    real.catches(Promise::Audited, "a record under another name", |h| h.lives[life].audited[0].1 = "zed".into());
    real.catches(Promise::Audited, "a repeated record", |h| {
        let record = h.lives[life].audited[0].clone();
        h.lives[life].audited.push(record);
    });
}
