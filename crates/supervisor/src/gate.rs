//! The check that a version of a module with `verify` must pass before it is launched.

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use mesh_config::{Invocation, ModuleConfig};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

/// Judges a version of a module.
pub trait Gate: Send + Sync {
    /// Runs `scenario` against the module as it is on disk. Dropping the future must abort the run.
    /// `hidden` are the files that a sandboxed bundle may not read.
    fn examine(
        &self,
        module: Arc<ModuleConfig>,
        scenario: PathBuf,
        hidden: Vec<PathBuf>,
    ) -> BoxFuture<'static, Result<(), Rejection>>;

    /// As [`Gate::examine`], for a gate that also wants to know what has changed.
    #[doc(hidden)]
    fn examine_change(&self, examination: Examination) -> BoxFuture<'static, Result<Pass, Rejection>> {
        let Examination { module, scenario, hidden, .. } = examination;
        self.examine(module, scenario, hidden).map_ok(|()| Pass::default()).boxed()
    }
}

/// Why a version did not pass.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// The outcome and its cause.
    pub message: String,
    /// Whether the version itself is at fault, so that examining it again would be pointless.
    pub lasting: bool,
}

/// A version to judge.
#[doc(hidden)]
pub struct Examination {
    pub module: Arc<ModuleConfig>,
    /// What will be launched if it passes. For a URL, this and the program are empty.
    pub invocation: Invocation,
    /// The file that the invocation's program names.
    pub program: PathBuf,
    pub scenario: PathBuf,
    /// The files that a sandboxed bundle may not read.
    pub hidden: Vec<PathBuf>,
    pub logins: Option<crate::remote::Logins>,
    /// `None` for the first version that the node sees.
    pub baseline: Option<Baseline>,
}

/// A setting that may decide which code runs, and that a scenario can replace.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum Input {
    Arguments,
    /// One of the arguments, by its index.
    Argument(usize),
    Folder,
    LoaderVariable(String),
}

/// As the configuration names it.
impl From<Input> for String {
    fn from(input: Input) -> Self {
        match input {
            Input::Arguments => "args".to_owned(),
            Input::Argument(index) => format!("args[{index}]"),
            Input::Folder => "cwd".to_owned(),
            Input::LoaderVariable(name) => name,
        }
    }
}

impl From<String> for Input {
    fn from(name: String) -> Self {
        let index = name.strip_prefix("args[").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
        match (name.as_str(), index) {
            (_, Some(index)) => Self::Argument(index),
            ("args", None) => Self::Arguments,
            ("cwd", None) => Self::Folder,
            (_, None) => Self::LoaderVariable(name),
        }
    }
}

/// How a version compares with the one that was admitted before it.
#[doc(hidden)]
pub struct Baseline {
    /// The inputs whose value is different.
    pub changed: BTreeSet<Input>,
    /// The inputs that lead to watched files whose contents are different.
    pub changed_files: BTreeSet<Input>,
    /// The earlier version's [`Pass::substitution`].
    pub substitution: Option<String>,
}

/// How a version passed.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Pass {
    /// A digest of the arguments that the scenario replaced, and of their replacements, if there were any.
    pub substitution: Option<String>,
    /// What the operator should know about the run.
    pub warning: Option<String>,
}
