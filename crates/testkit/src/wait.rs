//! Waiting on a condition, with a bound that only a real fault reaches.

use std::time::Duration;

/// Longer than anything takes on a loaded machine, and shorter than the puppet's own bounds.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The future's value, which must come within [`PATIENCE`].
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited in vain until {what}"))
}

/// Polls until the condition holds: `eventually("it is gone", async || !process.exists()).await`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let mut pause = Duration::from_millis(2);
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(40));
        }
    })
    .await;
}
