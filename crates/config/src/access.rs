//! A module's access rules, as they are written. They are no part of its settings, so a change to them is no swap.

use std::sync::Arc;
use std::time::Duration;

use cel::Program;
use cel::common::ast::Expr;
use glob::Pattern;

use crate::ConfigError;
use crate::section::Section;
use crate::values::{parse_caller_name, parse_duration, parse_glob};

const VARIABLES: [&str; 5] = ["caller", "groups", "tool", "args", "annotations"];
const LONGEST_CONDITION: usize = 4096;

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

/// A rule's `when`, parsed.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Condition {
    pub source: String,
    pub program: Arc<Program>,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Condition {}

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
            when: rule.optional("when", parse_condition)?,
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

fn parse_condition(text: &str) -> Result<Condition, String> {
    if text.len() > LONGEST_CONDITION {
        return Err(format!("is longer than {LONGEST_CONDITION} bytes"));
    }
    let program = Program::compile(text).map_err(|errors| match errors.errors.first() {
        Some(error) => format!("is no CEL: {} (line {}, column {})", error.msg, error.pos.0, error.pos.1),
        None => "is no CEL".to_owned(),
    })?;

    if let Some(unknown) = unknown_variable(program.expression(), &[]) {
        return Err(format!("uses `{unknown}`, but the variables are {}; a string needs quotes", VARIABLES.join(", ")));
    }
    Ok(Condition { source: text.to_owned(), program: Arc::new(program) })
}

/// A misspelt variable would fail at every call, and so grant nothing without a word. `bound` are those of macros.
fn unknown_variable(expression: &cel::IdedExpr, bound: &[&str]) -> Option<String> {
    const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

    match &expression.expr {
        Expr::Ident(name) => {
            let mut known = VARIABLES.iter().chain(&TYPES).chain(bound);
            (!name.starts_with('@') && !known.any(|known| known == name)).then(|| name.clone())
        }
        Expr::Select(select) => unknown_variable(&select.operand, bound),
        Expr::Call(call) => {
            call.target.as_deref().into_iter().chain(&call.args).find_map(|part| unknown_variable(part, bound))
        }
        Expr::List(list) => list.elements.iter().find_map(|element| unknown_variable(element, bound)),
        Expr::Comprehension(each) => {
            let inner = [bound, &[each.iter_var.as_str(), each.iter_var2.as_deref().unwrap_or_default()]].concat();
            unknown_variable(&each.iter_range, bound).or_else(|| unknown_variable(&each.loop_step, &inner))
        }
        _ => None,
    }
}

fn parse_rate(text: &str) -> Result<Rate, String> {
    let malformed = || format!("{text:?} is no rate: write calls and a time, such as \"60/1m\"");
    let (calls, period) = text.split_once('/').ok_or_else(malformed)?;
    let calls = calls.trim().parse().ok().filter(|calls| *calls > 0).ok_or_else(malformed)?;

    let period = period.trim();
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate { calls, period: parse_duration(&format!("{one}{period}"))? })
}
