//! An access token, and how long it is good.

use reqwest::header::HeaderValue;
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

/// A token is renewed when a quarter of its life is left, or this much.
const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
/// It is no longer sent when a tenth of its life is left, or this much.
const STOP_AHEAD: Duration = Duration::from_secs(5);

/// What an authorization server has given. It is a part of a stored login.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Issued {
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// In milliseconds since 1970.
    pub(super) issued_at: u64,
    /// In seconds.
    pub(super) expires_in: Option<u64>,
}

impl Issued {
    pub(super) fn is_due(&self) -> bool {
        self.is_within_last(4, RENEW_AHEAD)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_within_last(10, STOP_AHEAD)
    }

    /// Whether it is in the last `part` of its life, as in the last quarter, with no more than `most` left.
    fn is_within_last(&self, part: u32, most: Duration) -> bool {
        let Some(life) = self.expires_in.map(Duration::from_secs) else { return false };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(Duration::from_millis(self.issued_at)) + (life / part).min(most) >= life
    }
}

/// The token in use.
pub(crate) struct Token {
    pub(super) issued: Issued,
    pub(super) is_of_login: bool,
    header: HeaderValue,
}

impl Token {
    /// `None` if no header can hold it.
    pub(super) fn new(issued: Issued, is_of_login: bool) -> Option<Self> {
        let header = HeaderValue::try_from(format!("Bearer {}", issued.access_token)).ok()?;
        Some(Self { issued, is_of_login, header })
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.header.clone()
    }
}
