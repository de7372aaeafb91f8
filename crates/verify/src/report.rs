//! What a run says as it goes, and how it ended.

use serde::Serialize;
use std::fmt;
use std::time::Duration;

/// How a run ended. Of several, the greatest stands for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Every expectation held, and the root is clean.
    Passed,
    /// A prerequisite is missing, or the root cannot be used. Nothing was installed.
    Blocked,
    /// Something other than the bundle's answers went wrong.
    Interrupted,
    /// An expectation did not hold.
    Failed,
    /// Whoever asked for the run withdrew.
    Cancelled,
}

impl Outcome {
    /// Its exit code.
    pub fn code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Blocked => 3,
            Self::Interrupted => 4,
            Self::Cancelled => 130,
        }
    }

    pub(crate) fn because(self, message: impl fmt::Display) -> Trouble {
        Trouble { outcome: self, message: message.to_string() }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a run did not pass.
pub(crate) struct Trouble {
    pub(crate) outcome: Outcome,
    pub(crate) message: String,
}

/// The parts of a run, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the manual describes them")]
pub enum Phase {
    Prerequisites,
    Install,
    Reset,
    Launch,
    Setup,
    Steps,
    Cleanup,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A phase or a step that has run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The phase, unless it is a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The step's number and name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// Whether it went well.
    pub ok: bool,
    /// How long it took.
    pub ms: u64,
}

/// A whole run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario's file.
    pub scenario: String,
    /// How it ended.
    pub outcome: Outcome,
    /// Why, unless it passed; with a diff if it failed.
    pub message: Option<String>,
    /// Whether the root must be reset before the next run.
    pub dirty: bool,
    /// Every step, and how it went if it ran.
    #[serde(skip)]
    pub(crate) steps: Vec<(String, Option<Progress>)>,
    #[serde(skip)]
    pub(crate) took: Duration,
}
