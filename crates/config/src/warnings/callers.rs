//! Where names, rules and children for each caller protect less than they seem to.

use crate::{Config, ModuleConfig};

impl Config {
    pub(super) fn warnings_about_callers(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.names_warning());

        for (name, module) in &self.modules {
            for on in &module.on {
                let (event, tool) = (&on.event, &on.tool);
                if self.access.contains_key(name) {
                    warnings.push(format!(
                        "{name}'s reaction to {event} passes its access rules, so whoever can cause that event runs {tool}"
                    ));
                }
                if module.isolate.is_some() {
                    warnings.push(format!(
                        "{name}'s reaction to {event} runs in the child for _node, and in no caller's own"
                    ));
                }
                for source in self.sources_of(event).filter(|source| source.isolate.is_some()) {
                    let source = &source.name;
                    warnings.push(format!(
                        "{name}'s reaction to {event} gets the events of every caller's child of {source}"
                    ));
                }
            }

            let is_guarded = module.isolate.is_some() || self.access.contains_key(name);
            if is_guarded && module.publish.as_ref().is_some_and(|events| !events.is_empty()) {
                warnings.push(format!("{name}'s events reach every listener, whichever caller has caused them"));
            }
        }
        warnings
    }

    /// No configuration shows which permissions a server enforces, so this is said wherever names matter.
    fn names_warning(&self) -> Option<String> {
        let has_door = self.gateway.as_ref().is_some_and(|gateway| gateway.names_callers());
        let isolates = self.modules.values().any(|module| module.isolate.is_some());
        if !has_door && !isolates && self.access.is_empty() && self.audit.is_none() {
            return None;
        }

        let who = if self.bus.urls.is_empty() {
            "on the private bus, whoever can read the state folder can call as anyone, and so can a bundle with no \
             `sandbox` or `user`"
        } else {
            "unless each user of this bus has a role from `mesh-tools config permissions`, any can call as anyone"
        };
        Some(format!("callers' names mean nothing on a bus without permissions: {who}"))
    }

    /// The modules here that may publish events which a pattern matches.
    fn sources_of(&self, pattern: &str) -> impl Iterator<Item = &ModuleConfig> {
        let first = pattern.split('.').next().unwrap_or_default();
        let any = matches!(first, "*" | ">").then(|| self.modules.values()).into_iter().flatten();
        let sources = any.chain(self.modules.get(first)).map(|module| &**module);
        sources.filter(|module| module.publish.as_ref().is_none_or(|events| !events.is_empty()))
    }
}
