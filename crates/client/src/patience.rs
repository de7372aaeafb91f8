//! How long a call is waited for. A node answers every call that it takes, so no answer comes only if it has died, or
//! if nobody took the call and a listener's wildcard kept the bus from saying so.

use crate::options::Options;
use crate::{Client, Error};
use async_nats::Subject;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// Most calls are over by now, and cost no question about their module. It is also the pause between two questions.
pub(crate) const QUICK_CALL: Duration = Duration::from_secs(1);
/// What a node's own `timeout` reply is given to arrive.
const MARGIN: Duration = Duration::from_secs(2);
/// The wait of a caller that has no timeout of its own, and cannot learn the module's.
const UNKNOWN_LIMIT: Duration = Duration::from_secs(600);
const DIED: &str = "the node that took the call, or its connection, died";

/// What is known of the module that a call went to.
pub(crate) enum Limit {
    Known(Duration),
    /// A node serves it, but has not said.
    Unknown,
    /// No node serves it.
    Missing,
}

/// A call that has turned out to be no quick one.
pub(crate) struct Patience {
    pub(crate) client: Client,
    pub(crate) options: Options,
    pub(crate) subject: Subject,
    pub(crate) sent: Instant,
}

impl Patience {
    /// Asks twice before it believes that a module is missing, since its node may be reconnecting.
    pub(crate) async fn find_limit(self) -> Result<Limit, Error> {
        let found = async {
            if let Some(limit) = self.ask_for_limit().await {
                return limit;
            }
            sleep(QUICK_CALL).await;
            self.ask_for_limit().await.unwrap_or(Limit::Missing)
        };
        self.within_own_timeout(found).await
    }

    async fn ask_for_limit(&self) -> Option<Limit> {
        // Every copy gives its entry, also one that is stopping. But the caller's rights or account may not reach them.
        let mut entries = self.client.brief_entries(self.options.owner()).await.unwrap_or_default();
        entries.retain(|entry| self.options.node.as_ref().is_none_or(|node| *node == entry.node));
        if entries.is_empty() {
            let Ok(probed) = self.client.probe(&self.subject).await else { return Some(Limit::Unknown) };
            entries = probed;
        }

        let longest = entries.iter().map(|entry| entry.longest_call_ms).max()?;
        Some(longest.map_or(Limit::Unknown, |millis| Limit::Known(Duration::from_millis(millis))))
    }

    /// Resolves once no answer can be expected any more.
    pub(crate) async fn give_up(self, limit: Limit) -> Error {
        let wait = async {
            match limit {
                Limit::Known(longest) => {
                    sleep(longest.saturating_add(MARGIN).saturating_sub(self.sent.elapsed())).await;
                    self.unanswered(DIED)
                }
                Limit::Unknown if self.options.timeout.is_some() => std::future::pending().await,
                Limit::Unknown => {
                    sleep_until(self.sent + UNKNOWN_LIMIT).await;
                    self.unanswered("its node did not say how long it may take; give the call a timeout")
                }
                Limit::Missing => {
                    let cause = self.client.explain_missing(self.options.owner()).await;
                    Error::Unanswered(format!("nobody answered on {}: {cause}", self.subject))
                }
            }
        };
        self.within_own_timeout(wait).await.unwrap_or_else(|late| late)
    }

    async fn within_own_timeout<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let own = self.options.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_add(MARGIN));
        timeout(own.saturating_sub(self.sent.elapsed()), work).await.map_err(|_| self.unanswered(DIED))
    }

    fn unanswered(&self, why: &str) -> Error {
        Error::Unanswered(format!("no answer on {} in {}s: {why}", self.subject, self.sent.elapsed().as_secs()))
    }
}
