//! Waiting for what may never come.

use std::time::{Duration, Instant};

/// Polls for at most `limit`, and says whether the condition came true.
pub(crate) async fn within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > limit {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(20) + began.elapsed() / 8).await;
    }
    true
}
