//! Callers are kept apart, and held to the access rules.

use super::{Case, Promise, Verdict};
use crate::history::{ANONYMOUS, Call, Entry, History, Question, Reply};
use std::collections::{BTreeMap, BTreeSet};

/// A bundle learns the true caller, only granted calls run, and an answer goes to the call that it is for.
pub(super) fn names(cases: &[Case<'_>], verdict: &mut Verdict) {
    let forbidden = Reply::Failed("forbidden".to_owned());
    for case in cases {
        let Case { number, call, runs } = case;
        let is_anothers = |reply: &Reply| matches!(reply, Reply::Answer { call, .. } if call != number);
        let is_right = runs.iter().all(|run| run.caller == call.caller) && !call.replies.iter().any(is_anothers);
        verdict.require(is_right, Promise::RightCaller, || case.to_string());

        let is_guarded = if call.is_granted() { !call.replies.contains(&forbidden) } else { runs.is_empty() };
        verdict.require(is_guarded, Promise::Guarded, || case.to_string());
    }

    let refused = cases.iter().filter(|case| case.call.replies.contains(&forbidden));
    verdict.figure("forbidden calls that a node refused", refused.count(), 1);
}

/// A question is heard only by the caller of its call, and a bundle hears only that caller's answer to it.
pub(super) fn questions(history: &History, cases: &[Case<'_>], verdict: &mut Verdict) {
    for question in &history.questions {
        let case = cases.get(question.about);
        verdict.require(case.is_some_and(|case| may_hear(question, case.call)), Promise::RightCaller, || {
            format!("{question:?} was of {}", case.map(Case::to_string).unwrap_or_default())
        });
    }

    for case in cases {
        for reply in &case.call.replies {
            if let Reply::Asked(Some(answer)) = reply {
                let is_right = answer.about == case.number && may_hear(answer, case.call);
                verdict.require(is_right, Promise::RightCaller, || case.to_string());
            }
        }
    }
    verdict.figure("questions that a caller heard", history.questions.len(), 1);
}

/// One name's calls on the bus are all of one session, whichever server they came by.
fn may_hear(question: &Question, call: &Call) -> bool {
    let are_both_on_bus = matches!((question.entry, call.entry), (Entry::Server(_), Entry::Server(_)));
    question.caller == call.caller && (question.entry == call.entry || (are_both_on_bus && call.caller != ANONYMOUS))
}

/// A child serves one session only. If a session's calls are answered by another child than before, it has been told.
pub(super) fn sessions(cases: &[Case<'_>], verdict: &mut Verdict) {
    let lost = Reply::Failed("session_lost".to_owned());
    let mut owners = BTreeMap::new();
    // By session: the call that its child last answered, unless the session has been told of a loss since.
    let mut answered = BTreeMap::<Entry, &Case<'_>>::new();
    let (mut sessions, mut told) = (BTreeSet::new(), 0);

    for case in cases.iter().filter(|case| case.call.route.is_in_session()) {
        let session = case.call.entry;
        sessions.insert(session);
        for run in &case.runs {
            let owner = *owners.entry(run.child()).or_insert(session);
            verdict.require(owner == session, Promise::RightCaller, || format!("{owner:?} had the child of {case}"));
        }

        if case.call.replies.contains(&lost) {
            answered.remove(&session);
            told += 1;
        }
        let is_answered = matches!(case.call.replies.first(), Some(Reply::Answer { .. } | Reply::Asked(_)));
        if let Some(run) = case.runs.first().filter(|_| is_answered)
            && let Some(before) = answered.insert(session, case)
        {
            let is_same = before.runs[0].child() == run.child();
            verdict.require(is_same, Promise::LossTold, || format!("{case} came after {before}"));
        }
    }

    verdict.figure("sessions", sessions.len(), 2);
    verdict.figure("children of sessions", owners.len(), 2);
    verdict.figure("losses of a session that were told", told, 1);
}
