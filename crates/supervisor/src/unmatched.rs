//! Settings that name a tool or a seat which the bundle does not list.

use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_protocol::nearest;

/// One warning for each.
pub(crate) fn warnings(config: &ModuleConfig, listing: &Listing) -> Vec<String> {
    let exposed = || listing.tools.iter().map(|tool| tool.name.as_str());
    let withheld = || listing.withheld.iter().flatten().map(String::as_str);
    let mut warnings = Vec::new();

    let reactions = config.on.iter().map(|on| ("on.tool", on.tool.as_str()));
    for (key, tool) in reactions.chain(config.tools_with_timeouts().map(|tool| ("tools", tool))) {
        if withheld().any(|name| name == tool) {
            warnings.push(format!("{key} names {tool:?}, which allow or deny keeps off the mesh"));
        } else if !exposed().any(|name| name == tool) {
            warnings.push(format!("{key} names {tool:?}, which is no tool of the bundle{}", hint(tool, exposed())));
        }
    }

    let all = || exposed().chain(withheld());
    if let Some(tool) = config.health.as_ref().map(|health| health.tool.as_str())
        && listing.withheld.is_some()
        && !all().any(|name| name == tool)
    {
        warnings.push(format!("health.tool names {tool:?}, which is no tool of the bundle{}", hint(tool, all())));
    }

    let seats = || listing.tools.iter().filter_map(|tool| Some(tool.seat_and_verb()?.0));
    for (key, given) in [("seats", &config.seats), ("exclusive_seats", &config.exclusive_seats)] {
        for seat in given.iter().filter(|seat| !seats().any(|listed| listed == *seat)) {
            warnings.push(format!("{key} names {seat:?}, but no tool is named {seat}.<verb>{}", hint(seat, seats())));
        }
    }

    // A stored list does not say what was withheld, so it cannot show that `deny` matches nothing.
    for (key, pattern) in config.tool_patterns().filter(|(key, _)| *key == "allow" || listing.withheld.is_some()) {
        if !all().any(|name| pattern.matches(name)) {
            let pattern = pattern.as_str();
            warnings.push(format!("{key} has {pattern:?}, which matches no tool{}", hint(pattern, all())));
        }
    }
    warnings
}

fn hint<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    nearest(name, known).map(|nearest| format!("; the nearest is {nearest:?}")).unwrap_or_default()
}
