//! What the gateway says of itself. For one module alone it says what the bundle did.

use crate::context::Context;
use crate::listing::{Listing, ModuleOffer};
use crate::revision::{self, Era, TASKS_EXTENSION, WITH_SESSIONS};
use bytes::Bytes;
use mesh_mcp::json::{self, Object};
use mesh_mcp::meta;

const OWN_INFO: &str = concat!(r#"{"name":"mesh-tools","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
/// The bus does not carry its methods, such as `skills/list`.
const SKILLS_EXTENSION: &str = "io.modelcontextprotocol/skills";
/// Modules come and go, and a client hears the capabilities only once.
const ALL_CAPABILITIES: &str = concat!(
    r#"{"tools":{},"resources":{"subscribe":true},"prompts":{},"completions":{},"logging":{},"#,
    r#""tasks":{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}},"#,
    r#""extensions":{"io.modelcontextprotocol/tasks":{}}}"#
);

pub(super) async fn initialize(context: &Context) -> Bytes {
    let asked = context.request.params.string("protocolVersion");
    let revision = WITH_SESSIONS.into_iter().find(|known| asked.as_deref() == Some(known)).unwrap_or(WITH_SESSIONS[0]);

    let (described, info) = describe(context).await;
    Object::new()
        .string("protocolVersion", revision)
        .extend(described.members())
        .json("serverInfo", &info)
        .finish()
        .into()
}

pub(super) async fn discover(context: &Context) -> Bytes {
    let (described, info) = describe(context).await;
    let result = Object::new().json("supportedVersions", &revision::supported()).extend(described.members());
    result.object("_meta", Object::new().json(meta::SERVER_INFO, &info)).finish().into()
}

/// `capabilities` and `instructions`; and the `serverInfo`.
async fn describe(context: &Context) -> (Object, String) {
    let listing = context.viewer().view().await;
    let module = context.viewer().lone_module().and_then(|name| listing.modules.get(name));

    let declared = module.map_or(ALL_CAPABILITIES, |module| &module.capabilities);
    let mut described = Object::new().json("capabilities", &capabilities(declared, context.era));
    let instructions = match module {
        _ if context.searches() => Some(super::search::instructions(&listing)),
        Some(module) => module.instructions.clone(),
        None => all_instructions(&listing),
    };
    if let Some(instructions) = instructions {
        described = described.string("instructions", &instructions);
    }
    (described, module.and_then(server_info).unwrap_or(OWN_INFO).to_owned())
}

/// Clients refuse one that lacks a name or a version.
fn server_info(module: &ModuleOffer) -> Option<&str> {
    let info = module.server_info.as_deref()?;
    json::string_member(info, "name").and(json::string_member(info, "version")).map(|_| info)
}

fn all_instructions(listing: &Listing) -> Option<String> {
    let section = |(name, module): (&String, &ModuleOffer)| {
        let instructions = module.instructions.as_deref()?.trim();
        Some(format!("# {name}\n\nIts tools and prompts have names that start with `{name}__`.\n\n{instructions}"))
    };
    let sections: Vec<_> = listing.modules.iter().filter_map(section).collect();
    (!sections.is_empty()).then(|| sections.join("\n\n"))
}

fn capabilities(declared: &str, era: Era) -> String {
    // Any list can change when a module is swapped, whatever its bundle says. And tools may yet come.
    let changing = |value: &str| {
        json::with_members(if value.starts_with('{') { value } else { "{}" }, &[("listChanged", Some("true"))])
    };
    let [tools, resources, prompts, tasks, extensions] =
        json::members(declared, ["tools", "resources", "prompts", "tasks", "extensions"]).unwrap_or_default();
    let (tools, resources, prompts) = (changing(tools.unwrap_or("{}")), resources.map(changing), prompts.map(changing));

    // Each era has a form of tasks that the other does not know.
    let (tasks, withheld) = match era {
        Era::Sessions => (tasks, &[(SKILLS_EXTENSION, None), (TASKS_EXTENSION, None)][..]),
        Era::Stateless => (None, &[(SKILLS_EXTENSION, None)][..]),
    };
    let extensions = extensions.map(|extensions| json::with_members(extensions, withheld));
    let changes = [
        ("tools", Some(tools.as_str())),
        ("resources", resources.as_deref()),
        ("prompts", prompts.as_deref()),
        ("tasks", tasks),
        ("extensions", extensions.as_deref().filter(|extensions| *extensions != "{}")),
    ];
    json::with_members(declared, &changes)
}
