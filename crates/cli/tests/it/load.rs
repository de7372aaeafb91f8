//! Callers that keep a module busy while a test changes it.

use mesh_testkit::{Caller, Journal, Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tokio::task::JoinSet;

pub(crate) struct Load {
    stop: Arc<AtomicBool>,
    callers: JoinSet<Vec<Value>>,
}

impl Load {
    /// Each call takes a moment, so that some are in flight at every change. Any failure fails the test.
    pub(crate) fn start(caller: &Caller, module: &str, callers: usize) -> Self {
        let (stop, next, mut set) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)), JoinSet::new());
        for _ in 0..callers {
            let (caller, tool, stop, next) = (caller.clone(), format!("{module}.sleep"), stop.clone(), next.clone());
            set.spawn(async move {
                let mut answers = Vec::new();
                while answers.is_empty() || !stop.load(Relaxed) {
                    let n = next.fetch_add(1, Relaxed);
                    let answer = caller.call(&tool, json!({"ms": 10 + n % 90, "n": n})).await.ok();
                    assert_eq!(answer["arguments"]["n"], n);
                    answers.push(answer);
                }
                answers
            });
        }
        Self { stop, callers: set }
    }

    /// Gives every answer, once the journal has shown that each call ran exactly once.
    pub(crate) async fn finish(self, journal: &Journal) -> Vec<Value> {
        self.stop.store(true, Relaxed);
        let answers = self.callers.join_all().await.concat();
        assert_ran_once(journal, answers.len());
        answers
    }
}

pub(crate) fn assert_ran_once(journal: &Journal, calls: usize) {
    let mut ran: Vec<_> = journal.calls("sleep").iter().map(|call| call["n"].as_u64().unwrap()).collect();
    ran.sort_unstable();
    assert!(ran.iter().copied().eq(0..calls as u64), "{calls} calls were made and {} ran", ran.len());
}
