//! A module's access rules, as they are written. They are no part of its settings, so a change to them is no swap.

mod condition;

pub use condition::Condition;

use std::time::Duration;

use glob::Pattern;

use crate::ConfigError;
use crate::section::Section;
use crate::values::{parse_caller_name, parse_duration, parse_glob};

/// One `[[modules.NAME.access]]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Rule {
    pub callers: Vec<CallerPattern>,
    /// A rule with none of these three grants all of each.
    pub tools: Option<Vec<Pattern>>,
    pub resources: Option<Vec<Pattern>>,
    pub prompts: Option<Vec<Pattern>>,
    pub read_only: bool,
    pub when: Option<Condition>,
    pub rate: Option<Rate>,
}

/// One entry of a rule's `callers`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum CallerPattern {
    /// No glob stands for it.
    Anonymous,
    Name(Pattern),
    Group(Pattern),
}

/// So many calls in so much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Rate {
    pub calls: u32,
    pub period: Duration,
}

impl Rule {
    pub(crate) fn read_all(module: &Section) -> Result<Vec<Self>, ConfigError> {
        let rules = module.sections("access")?;
        if rules.is_empty() && (module.has("access") || module.is_null("access")) {
            let problem = "has no rule, which would let everyone call: remove it, or give a rule `callers = []`";
            return Err(module.error("access", problem));
        }
        rules.iter().map(Self::read).collect()
    }

    fn read(rule: &Section) -> Result<Self, ConfigError> {
        // In YAML, a list whose last item was deleted is null. Read as absent, it would grant more than before.
        if let Some(key) = ["tools", "resources", "prompts", "when"].into_iter().find(|key| rule.is_null(key)) {
            return Err(rule.error(key, "has no value: give it one, or remove it"));
        }

        let callers = rule.list("callers", parse_caller_pattern)?;
        Ok(Self {
            callers: callers
                .ok_or_else(|| rule.error("callers", r#"is missing: write ["*"] for every named caller"#))?,
            tools: rule.list("tools", parse_glob)?,
            resources: rule.list("resources", parse_glob)?,
            prompts: rule.list("prompts", parse_glob)?,
            read_only: rule.flag("read_only")?,
            when: rule.optional("when", Condition::parse)?,
            rate: rule.optional("rate", parse_rate)?,
        })
    }
}

fn parse_caller_pattern(text: &str) -> Result<CallerPattern, String> {
    if text == "anonymous" {
        return Ok(CallerPattern::Anonymous);
    }
    if let Some(group) = text.strip_prefix("group:") {
        return match group.trim() {
            "" => Err("names no group: write group:NAME".to_owned()),
            group => parse_glob(group).map(CallerPattern::Group),
        };
    }

    if !text.contains(['*', '?', '[']) {
        parse_caller_name(text).map_err(|problem| format!("{problem}; a group is written group:NAME"))?;
    }
    parse_glob(text).map(CallerPattern::Name)
}

fn parse_rate(text: &str) -> Result<Rate, String> {
    let malformed = || format!("{text:?} is no rate: write calls and a time, such as \"60/1m\"");
    let (calls, period) = text.split_once('/').ok_or_else(malformed)?;
    let calls = calls.trim().parse().ok().filter(|calls| *calls > 0).ok_or_else(malformed)?;

    let period = period.trim();
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate { calls, period: parse_duration(&format!("{one}{period}"))? })
}
