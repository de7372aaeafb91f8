//! `mesh-tools can`

use super::{Outcome, verdict};
use crate::mesh::{Mesh, caller_name, load_for_module};
use crate::{output, usage};
use mesh_access::{Decision, Policy, Principal, Target, Verdict};
use mesh_config::{Config, ModuleConfig, Start, Watch};
use mesh_protocol::{ErrorKind, Identity, Origin, nearest};
use mesh_supervisor::{Host, Listing, Logins, Module, NodeContext, Publication, Receipt};
use serde_json::json;
use std::sync::Arc;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A caller's name, or anonymous
    #[arg(id = "who", value_name = "CALLER", value_parser = caller_name)]
    caller: String,
    /// The tool; a seat's verb is MODULE.SEAT.VERB
    #[arg(value_name = "MODULE.TOOL")]
    tool: String,
    /// The call's arguments
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// A group that the caller's login would send; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    #[command(flatten)]
    mesh: Mesh,
}

/// What a node would say, and why.
struct Explanation {
    /// `None` if the call is allowed.
    refusal: Option<ErrorKind>,
    summary: String,
    /// One line for each rule.
    rules: Vec<String>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let config = load_for_module(&args.mesh.settings.source(), args.tool.split('.').next().unwrap_or_default())?;
    let (module, tool) = find_module(&config, &args.tool)?;
    if !args.arguments.trim_start().starts_with('{') || !mesh_mcp::json::is_valid(&args.arguments) {
        return Err(usage(r#"the arguments must be one JSON object, such as '{"amount": 50}'"#));
    }

    let Explanation { refusal, summary, rules } = explain(&args, &config, module, tool).await?;
    if args.mesh.json {
        output::print_json(
            &json!({"allowed": refusal.is_none(), "kind": refusal, "summary": summary, "rules": rules}),
        )?;
        return verdict(refusal.is_none());
    }

    let answer = refusal.map_or("allowed".to_owned(), |kind| kind.to_string());
    output::print(output::plain(&format!("{answer}: {summary}")))?;
    for (index, rule) in rules.iter().enumerate() {
        output::print(output::plain(&format!("  rule {}: {rule}", index + 1)))?;
    }
    verdict(refusal.is_none())
}

fn find_module<'a>(config: &'a Config, name: &'a str) -> anyhow::Result<(&'a ModuleConfig, &'a str)> {
    if config.modules.is_empty() {
        return Err(usage("there are no modules: give --config FILE"));
    }

    let (module, tool) = name.split_once('.').ok_or_else(|| usage(format!("{name:?} is not MODULE.TOOL")))?;
    let Some(found) = config.modules.get(module) else {
        let nearest = nearest(module, config.modules.keys().map(String::as_str)).unwrap_or_default();
        return Err(usage(format!("the configuration has no module {module:?}; the nearest is {nearest}")));
    };
    Ok((found, tool))
}

async fn explain(args: &Args, config: &Config, module: &ModuleConfig, tool: &str) -> anyhow::Result<Explanation> {
    let (caller, name) = (&args.caller, &module.name);
    let groups = if caller == mesh_client::ANONYMOUS { Vec::new() } else { args.groups.clone() };
    let origin = Origin::Caller(Arc::new(Identity { name: caller.clone(), groups, ..Identity::default() }));
    let principal = Principal::new(&origin, &config.callers);
    let refuse = |kind, summary| Ok(Explanation { refusal: Some(kind), summary, rules: Vec::new() });

    if config.callers.is_delegate(caller) {
        return Err(usage(format!("{caller} is a delegate, which speaks for others or else for anonymous; name one")));
    }
    if module.needs_name() && !origin.is_named() {
        return refuse(ErrorKind::Forbidden, format!("{name} has a child for each caller, so a call needs a name"));
    }

    let rules = config.access.get(name).map_or(&[][..], Vec::as_slice);
    let mut explanation = Explanation {
        refusal: None,
        summary: format!("{name} has no access rules, so everyone may call {name}.{tool}"),
        rules: Vec::new(),
    };
    if let Some(policy) = Policy::new(name, rules, None) {
        let arguments = args.arguments.as_bytes();
        let mut listing = Arc::new(Listing::default());
        if policy.depends_on_annotations(principal, tool, arguments) {
            listing = list_tools(config, module, &origin).await?;
        }

        let target = Target::Tool { name: tool, arguments, listing: Some(&listing) };
        explanation.rules = policy.explain(principal, &target).iter().zip(rules).map(describe).collect();
        explanation.summary = format!("{caller} may call {name}.{tool}");
        if let Decision::Refused(refusal) = policy.decide(principal, &target, None) {
            explanation.refusal = Some(refusal.kind);
            explanation.summary = refusal.message;
        }

        let groups = output::joined(principal.groups());
        explanation.summary += &if groups.is_empty() { " (in no group)".to_owned() } else { format!(" (in {groups})") };
    }

    if explanation.refusal.is_none() && module.isolate.is_some() && !origin.is_named() {
        explanation.summary += ", but only in a session, since each has a child of its own";
    }
    if explanation.refusal.is_none() && !module.exposes(tool) {
        return refuse(ErrorKind::UnknownTool, format!("allow or deny keeps {name}.{tool} off the mesh, for everyone"));
    }
    Ok(explanation)
}

fn describe((verdict, rule): (&Verdict, &mesh_config::Rule)) -> String {
    let when = rule.when.as_ref().map_or("", |when| &when.source);
    match verdict {
        Verdict::Grants => match rule.rate {
            Some(rate) => format!("grants it, {} times in {}", rate.calls, humantime::format_duration(rate.period)),
            None => "grants it".to_owned(),
        },
        Verdict::OtherCallers => "is for other callers".to_owned(),
        Verdict::OtherTargets => "does not cover this tool".to_owned(),
        Verdict::NotReadOnly => "is read_only, and the tool is not known to declare readOnlyHint".to_owned(),
        Verdict::ConditionIsFalse => format!("its `when` is false: {when}"),
        Verdict::ConditionFailed(why) => format!("its `when` fails ({why}): {when}"),
        Verdict::AmbiguousArguments(why) => format!("has a `when`, and the arguments {why}"),
        Verdict::AwaitsListing => "depends on how the tool is listed".to_owned(),
    }
}

/// A bundle that is launched only for its list publishes nothing.
struct NoBus;

impl Host for NoBus {
    fn publish(&self, _: Publication, receipt: Receipt) {
        receipt.settle(Err("the bundle was launched only to list its tools"));
    }
}

async fn list_tools(config: &Config, module: &ModuleConfig, origin: &Origin) -> anyhow::Result<Arc<Listing>> {
    tracing::info!(target: "mesh", "a rule depends on the tool's annotations, so {} is launched to list them", module.name);
    let mut context = NodeContext::new(&config.node, None);
    context.logins = Some(Logins::of(config));
    let context = Arc::new(context);
    context.hide(mesh_runtime::hidden_files(config));

    // As on a node, the caller's own child lists the tools only if that for `_node` cannot.
    let mut candidates = vec![module.clone()];
    candidates.extend(module.depends_on_caller().then(|| module.for_caller(origin.name())));

    let mut cause = String::new();
    for mut settings in candidates {
        settings.watch = Watch::Off;
        settings.start = Start::Eager;
        settings.replicas = 1;
        settings.verify = None;

        let launched = Module::start(Arc::new(settings), context.clone(), Arc::new(NoBus));
        let status = launched.started().await;
        launched.stop("its tools are listed").await;
        if let Some(listing) = status.listing {
            return Ok(listing);
        }
        cause = status.error.or(status.warnings.into_iter().next_back()).unwrap_or_default();
    }
    Err(usage(format!("it depends on the tool's annotations, and those cannot be listed: {cause}")))
}
