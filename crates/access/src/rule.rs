//! What one rule says about one request, and what it could ever grant.

use crate::arguments;
use crate::condition::{Facts, When};
use crate::rate::Limiter;
use crate::target::Target;
use glob::Pattern;
use mesh_config::{CallerPattern, Callers, Rule};
use mesh_mcp::{Tool, json};
use mesh_protocol::{ANONYMOUS, Origin};
use percent_encoding::percent_decode_str;

/// A caller as rules see it.
#[derive(Debug, Clone, Copy)]
pub struct Principal<'a> {
    pub(crate) name: &'a str,
    /// Those of the configuration, and those of its delegate.
    groups: [&'a [String]; 2],
}

impl<'a> Principal<'a> {
    pub fn new(origin: &'a Origin, callers: &'a Callers) -> Self {
        Self { name: origin.name(), groups: [callers.groups_of(origin.name()), origin.groups()] }
    }

    pub fn groups(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.groups.into_iter().flatten()
    }

    fn matches(&self, pattern: &CallerPattern) -> bool {
        match pattern {
            CallerPattern::Anonymous => self.name == ANONYMOUS,
            CallerPattern::Name(pattern) => self.name != ANONYMOUS && matches(pattern, self.name),
            CallerPattern::Group(pattern) => self.groups().any(|group| matches(pattern, group)),
        }
    }
}

/// What one rule makes of a request, apart from its rate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Grants,
    /// The caller is none of its `callers`.
    OtherCallers,
    /// Its `tools`, `resources` or `prompts` do not cover what was asked for.
    OtherTargets,
    NotReadOnly,
    ConditionIsFalse,
    /// Its `when` has no value, for this reason.
    ConditionFailed(String),
    /// The bundle could read the arguments otherwise than its `when` does. This follows "the arguments".
    AmbiguousArguments(String),
    /// It depends on how the tool is listed, which is not known yet.
    AwaitsListing,
}

pub(crate) struct ActiveRule {
    pub(crate) rule: Rule,
    when: Option<When>,
    pub(crate) limiter: Option<Limiter>,
}

/// One of a rule's three lists.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Tools,
    Resources,
    Prompts,
}

impl ActiveRule {
    pub(crate) fn new(rule: &Rule) -> Self {
        Self { rule: rule.clone(), when: rule.when.as_ref().map(When::new), limiter: rule.rate.map(Limiter::new) }
    }

    pub(crate) fn is_for(&self, principal: Principal<'_>) -> bool {
        self.rule.callers.iter().any(|pattern| principal.matches(pattern))
    }

    /// Whether its verdict on a tool depends on the annotations or the schema that the tool is listed with.
    pub(crate) fn needs_listing(&self) -> bool {
        self.reads_annotations() || self.when.as_ref().is_some_and(|when| when.reads_args)
    }

    pub(crate) fn reads_annotations(&self) -> bool {
        self.rule.read_only || self.when.as_ref().is_some_and(|when| when.reads_annotations)
    }

    /// Whether any pattern of that kind passes the test. A rule that lists nothing covers all, or all tools if it is
    /// `read_only`.
    pub(crate) fn covers(&self, kind: Kind, test: impl Fn(&Pattern) -> bool) -> bool {
        let Rule { tools, resources, prompts, read_only, .. } = &self.rule;
        if tools.is_none() && resources.is_none() && prompts.is_none() {
            return !read_only || matches!(kind, Kind::Tools);
        }

        let patterns = match kind {
            Kind::Tools => tools,
            Kind::Resources => resources,
            Kind::Prompts => prompts,
        };
        patterns.iter().flatten().any(test)
    }

    pub(crate) fn judge(&self, principal: Principal<'_>, target: &Target<'_>) -> Verdict {
        if !self.is_for(principal) {
            return Verdict::OtherCallers;
        }

        let (kind, name) = match target {
            Target::Tool { name, .. } => (Kind::Tools, Some(*name)),
            Target::Resource { uri } => (Kind::Resources, Some(&**uri)),
            Target::Prompt { name, .. } => (Kind::Prompts, Some(&**name)),
            Target::Resources => (Kind::Resources, None),
            Target::Prompts => (Kind::Prompts, None),
            Target::Tasks => (Kind::Tools, None),
        };
        if !self.covers(kind, |pattern| name.is_none_or(|name| kind.matches(pattern, name))) {
            return Verdict::OtherTargets;
        }

        match target {
            Target::Tool { listing: None, .. } if self.needs_listing() => Verdict::AwaitsListing,
            Target::Tool { name, arguments, .. } if self.needs_listing() => {
                let listed = target.listed();
                if self.rule.read_only && !listed.is_some_and(is_read_only) {
                    return Verdict::NotReadOnly;
                }
                self.test(principal, name, listed, arguments)
            }
            Target::Tool { name, .. } => self.test(principal, name, None, b""),
            Target::Prompt { arguments, .. } => self.test(principal, "", None, arguments),
            Target::Resource { .. } => self.test(principal, "", None, b""),
            Target::Resources | Target::Prompts if !self.could_hold(principal, None) => Verdict::ConditionIsFalse,
            Target::Resources | Target::Prompts | Target::Tasks => Verdict::Grants,
        }
    }

    /// The verdict of its `when` alone.
    pub(crate) fn test(
        &self,
        principal: Principal<'_>,
        tool: &str,
        listed: Option<&Tool>,
        arguments: &[u8],
    ) -> Verdict {
        let Some(when) = &self.when else { return Verdict::Grants };

        let schema = listed.and_then(|tool| tool.input.as_deref()).map(|schema| schema.get());
        let facts = |args| Facts { caller: principal.name, groups: principal.groups, tool, listed, args };
        let read = || arguments::read(arguments, schema).and_then(|args| when.check_size(&args).map(|()| args));
        let args = match when.reads_args.then(read).transpose() {
            Ok(args) => args,
            // What is wrong with the arguments would tell of a tool that is hidden from this caller.
            Err(_) if when.evaluate(facts(None)) == Ok(false) => return Verdict::ConditionIsFalse,
            Err(why) => return Verdict::AmbiguousArguments(why),
        };

        match when.evaluate(facts(args)) {
            Ok(true) => Verdict::Grants,
            Ok(false) => Verdict::ConditionIsFalse,
            Err(why) => Verdict::ConditionFailed(why),
        }
    }

    /// Whether some arguments could make its `when` hold for this tool, or with none for a prompt.
    pub(crate) fn could_hold(&self, principal: Principal<'_>, listed: Option<&Tool>) -> bool {
        let Some(when) = &self.when else { return true };

        let tool = listed.map_or("", |tool| &tool.name);
        let facts = Facts { caller: principal.name, groups: principal.groups, tool, listed, args: None };
        when.evaluate(facts).unwrap_or(when.reads_args)
    }

    pub(crate) fn could_grant_tool(&self, principal: Principal<'_>, tool: &Tool) -> bool {
        self.covers(Kind::Tools, |pattern| matches(pattern, &tool.name))
            && (!self.rule.read_only || is_read_only(tool))
            && self.could_hold(principal, Some(tool))
    }
}

impl Kind {
    pub(crate) fn matches(self, pattern: &Pattern, name: &str) -> bool {
        match self {
            Self::Resources => pattern.as_str() == "*" || (matches(pattern, name) && !leads_upward(name)),
            Self::Tools | Self::Prompts => matches(pattern, name),
        }
    }
}

fn matches(pattern: &Pattern, name: &str) -> bool {
    pattern.as_str() == "*" || pattern.matches(name)
}

fn is_read_only(tool: &Tool) -> bool {
    json::member(tool.annotations.as_deref().map(|raw| raw.get()), "readOnlyHint") == Some("true")
}

/// Whether a bundle could resolve a URI to one outside the folder that it begins with.
fn leads_upward(uri: &str) -> bool {
    // Some bundles decode twice.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut decoded = decode(&decode(uri));
    // URL parsers drop tabs and line breaks anywhere, and spaces at the end.
    decoded.retain(|c| !c.is_control() && c != ' ');

    decoded.split(['/', '\\', '?', '#', ';']).any(|segment| segment == "..")
}
