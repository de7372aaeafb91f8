//! A module's rules together: the decision on a request, and what a caller may be shown.

use crate::rule::{ActiveRule, Kind, Principal, Verdict};
use crate::target::Target;
use glob::Pattern;
use mesh_config::Rule;
use mesh_mcp::{Listing, Tool, json};
use mesh_protocol::{ErrorKind, Method, nearest};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The rules of a module that has any. Only what one of them grants is allowed.
pub struct Policy {
    module: String,
    rules: Vec<Arc<ActiveRule>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// `by_listing` says that a child which lists the tool otherwise needs a decision of its own.
    Granted {
        by_listing: bool,
    },
    /// It can be decided only when the module's tools are known.
    Deferred,
    Refused(Refusal),
}

/// It says what was refused, and nothing of any rule.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message, retry_after: None }
    }
}

impl Policy {
    /// `None` if there are no rules. A rule that `earlier` has too keeps what it has counted for its rate.
    pub fn new(module: &str, rules: &[Rule], earlier: Option<&Self>) -> Option<Self> {
        let mut unused: Vec<_> = earlier.iter().flat_map(|policy| &policy.rules).collect();
        let activate = |rule: &Rule| match unused.iter().position(|known| known.rule == *rule) {
            Some(index) => unused.remove(index).clone(),
            None => Arc::new(ActiveRule::new(rule)),
        };
        (!rules.is_empty()).then(|| Self { module: module.to_owned(), rules: rules.iter().map(activate).collect() })
    }

    pub fn has_rules(&self, rules: &[Rule]) -> bool {
        self.rules.iter().map(|active| &active.rule).eq(rules)
    }

    /// The first rule that grants the request, and has room in its rate, is the one that counts it. With no time given,
    /// it has been counted before.
    pub fn decide(&self, principal: Principal<'_>, target: &Target<'_>, now: Option<Instant>) -> Decision {
        let mut awaits_listing = false;
        let mut shortest_wait = None::<Duration>;
        let mut ambiguity = None;

        for rule in &self.rules {
            match rule.judge(principal, target) {
                Verdict::Grants => {
                    // Lists, and requests about a task that has been counted, are free.
                    let counted = rule.limiter.as_ref().zip(now).filter(|_| target.name().is_some());
                    match counted.map_or(Ok(()), |(limiter, now)| limiter.take(principal.name, now)) {
                        Ok(()) => return Decision::Granted { by_listing: rule.needs_listing() },
                        Err(wait) => shortest_wait = Some(shortest_wait.map_or(wait, |other| other.min(wait))),
                    }
                }
                Verdict::AwaitsListing => awaits_listing = true,
                Verdict::AmbiguousArguments(why) => ambiguity = Some(why),
                Verdict::OtherCallers
                | Verdict::OtherTargets
                | Verdict::NotReadOnly
                | Verdict::ConditionIsFalse
                | Verdict::ConditionFailed(_) => {}
            }
        }

        if awaits_listing {
            return Decision::Deferred;
        }
        let (name, what) = (principal.name, target.describe(&self.module));
        Decision::Refused(match (shortest_wait, ambiguity) {
            (Some(wait), _) => {
                let millis = wait.as_micros().div_ceil(1000) as u64;
                let message = format!("{name} is past its rate, and may {what} again in {millis} ms");
                Refusal { retry_after: Some(Duration::from_millis(millis)), ..Refusal::new(ErrorKind::Busy, message) }
            }
            (None, Some(why)) => Refusal::new(ErrorKind::BadRequest, format!("the arguments {why}")),
            (None, None) => Refusal::new(ErrorKind::Forbidden, format!("{name} may not {what}")),
        })
    }

    /// The same for another of MCP's methods.
    pub fn decide_method(&self, principal: Principal<'_>, method: Method, params: &[u8], now: Instant) -> Decision {
        match Target::of_method(method, params) {
            // A subscription is repeated every few seconds, and completion comes with each key that is typed.
            Ok(target) => {
                let is_counted = matches!(method, Method::ReadResource | Method::GetPrompt);
                self.decide(principal, &target, Some(now).filter(|_| is_counted))
            }
            Err(why) if self.knows(principal) => {
                Decision::Refused(Refusal::new(ErrorKind::BadRequest, format!("the params {why}")))
            }
            Err(_) => {
                let message = format!("{} may not use {} at {}", principal.name, method.name(), self.module);
                Decision::Refused(Refusal::new(ErrorKind::Forbidden, message))
            }
        }
    }

    /// One warning for each pattern in a rule's `tools` that matches no tool of the bundle.
    pub fn unmatched(&self, listing: &Listing) -> Vec<String> {
        let names = || listing.tools.iter().map(|tool| tool.name.as_str());
        let mut warnings = Vec::new();
        for (index, active) in self.rules.iter().enumerate() {
            for pattern in
                active.rule.tools.iter().flatten().filter(|pattern| !names().any(|name| pattern.matches(name)))
            {
                let pattern = pattern.as_str();
                let hint =
                    nearest(pattern, names()).map(|name| format!("; the nearest is {name:?}")).unwrap_or_default();
                warnings.push(format!("access[{index}].tools has {pattern:?}, which matches no tool{hint}"));
            }
        }
        warnings
    }

    /// Whether the decision on a call could turn on the tool's annotations.
    pub fn depends_on_annotations(&self, principal: Principal<'_>, name: &str, arguments: &[u8]) -> bool {
        let unlisted = Listing::default();
        let judge = |rule: &ActiveRule, listing| rule.judge(principal, &Target::Tool { name, arguments, listing });

        let (reading, others): (Vec<_>, Vec<_>) = self.rules.iter().partition(|rule| rule.reads_annotations());
        others.iter().all(|rule| judge(rule, Some(&unlisted)) != Verdict::Grants)
            && reading.iter().any(|rule| judge(rule, None) == Verdict::AwaitsListing)
    }

    /// Each rule's verdict, in order.
    pub fn explain(&self, principal: Principal<'_>, target: &Target<'_>) -> Vec<Verdict> {
        self.rules.iter().map(|rule| rule.judge(principal, target)).collect()
    }
}

/// What a caller may be shown: all that some rule could grant it.
impl Policy {
    fn rules_for(&self, principal: Principal<'_>) -> impl Iterator<Item = &ActiveRule> {
        self.rules.iter().map(|rule| &**rule).filter(move |rule| rule.is_for(principal))
    }

    /// Whether any rule is for this caller.
    pub fn knows(&self, principal: Principal<'_>) -> bool {
        self.rules_for(principal).next().is_some()
    }

    /// Whether the caller could do anything at the module. While its tools are not known, any of them may do.
    pub fn shows_module(&self, principal: Principal<'_>, listing: Option<&Listing>) -> bool {
        let Some(listing) = listing else { return self.knows(principal) };
        let shows_list = |family| listing.capability(family).is_some() && self.shows_family(principal, family);
        shows_list("resources")
            || shows_list("prompts")
            || listing.tools.iter().any(|tool| self.shows_tool(principal, tool))
    }

    pub fn shows_tool(&self, principal: Principal<'_>, tool: &Tool) -> bool {
        self.rules_for(principal).any(|rule| rule.could_grant_tool(principal, tool))
    }

    /// `family` is `resources` or `prompts`.
    pub fn shows_family(&self, principal: Principal<'_>, family: &str) -> bool {
        let kind = if family == "resources" { Kind::Resources } else { Kind::Prompts };
        self.rules_for(principal).any(|rule| rule.covers(kind, |_| true) && rule.could_hold(principal, None))
    }

    pub fn shows_resource(&self, principal: Principal<'_>, uri: &str) -> bool {
        matches!(self.decide(principal, &Target::Resource { uri: uri.into() }, None), Decision::Granted { .. })
    }

    /// A page of a list, without the entries that no rule could grant. `None` if it is no such page.
    pub fn filter_page(&self, principal: Principal<'_>, method: Method, page: &str) -> Option<String> {
        let (kind, key) = match method {
            Method::ListResources => (Kind::Resources, "uri"),
            Method::ListTemplates => (Kind::Resources, "uriTemplate"),
            Method::ListPrompts => (Kind::Prompts, "name"),
            _ => return None,
        };

        // A resource has no arguments, so it is known now whether a condition holds for it.
        let applies = |rule: &&ActiveRule| match kind {
            Kind::Resources => rule.test(principal, "", None, b"") == Verdict::Grants,
            Kind::Tools | Kind::Prompts => rule.could_hold(principal, None),
        };
        let rules: Vec<_> = self.rules_for(principal).filter(applies).collect();

        let is_shown = |entry: &&str| {
            let Some(name) = json::string_member(entry, key) else { return false };
            let fits = |pattern: &Pattern| {
                kind.matches(pattern, &name) || (method == Method::ListTemplates && could_expand_to(&name, pattern))
            };
            rules.iter().any(|rule| rule.covers(kind, fits))
        };

        let list_key = method.list_key()?;
        let entries = json::member(Some(page), list_key).and_then(json::elements).unwrap_or_default();
        Some(json::with_members(page, &[(list_key, Some(&json::array(entries.into_iter().filter(is_shown))))]))
    }
}

/// Whether a URI template such as `note://{name}` has an expansion that a pattern such as `note://team/*` matches.
fn could_expand_to(template: &str, pattern: &Pattern) -> bool {
    let literals: Vec<_> = template.split(['{', '}']).step_by(2).map(Pattern::escape).collect();
    let mut wildcards = literals.join("*");
    while wildcards.contains("**") {
        wildcards = wildcards.replace("**", "*");
    }
    Pattern::new(&wildcards).is_ok_and(|template| template.matches(pattern.as_str()))
}
