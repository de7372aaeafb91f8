//! `mesh-tools status`

use super::{Outcome, verdict};
use crate::mesh::Mesh;
use crate::output::{self, age, joined};
use bytesize::ByteSize;
use mesh_client::operate::{ModuleStatus, NodeStatus};
use std::collections::BTreeSet;

pub(super) async fn run(mesh: Mesh) -> Outcome {
    let client = mesh.settings.connect().await?;
    let mut nodes = Vec::new();
    for node in mesh.settings.nodes(&client, None).await? {
        nodes.push(client.node(&node).status().await?);
    }
    crate::warnings::compare_copies(&mut nodes);

    let rows = nodes.iter().flat_map(|node| node.modules.iter().map(|module| row(&node.node, module)));
    if mesh.json {
        output::print_json(&nodes)?;
        return verdict(true);
    }

    output::print(output::table("MODULE,NODE,STATE,VERSION,PIDS,UPTIME,MEMORY,CALLS,ERRORS,LAST CAUSE", rows))?;
    let children: Vec<_> = nodes.iter().flat_map(child_rows).collect();
    if !children.is_empty() {
        output::print(format!("\n{}", output::table("MODULE,NODE,CALLER,STATE,PIDS,LAST CAUSE", children)))?;
    }

    for node in &nodes {
        for module in &node.modules {
            if let Some(end) = &module.probation_ends {
                let (name, end) = (&module.name, output::to_the_second(end));
                output::print(output::plain(&format!("{name} on {} is on probation until {end}", node.node)))?;
            }
            for warning in &module.warnings {
                output::print(output::plain(&format!("warning: {} on {}: {warning}", module.name, node.node)))?;
            }
        }
        if node.audit_records_lost > 0 {
            let (name, lost) = (output::plain(&node.node), node.audit_records_lost);
            output::print(format!("warning: {name} could not store {lost} audit records; its log says why"))?;
        }
    }
    verdict(true)
}

fn child_rows(node: &NodeStatus) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for module in &node.modules {
        for child in &module.children {
            let (state, cause) = (child.state.to_string(), joined(&child.last_cause));
            rows.push(vec![
                module.name.clone(),
                node.node.clone(),
                child.caller.clone(),
                state,
                joined(&child.pids),
                cause,
            ]);
        }
    }
    rows
}

fn row(node: &str, module: &ModuleStatus) -> Vec<String> {
    let callers_pids: BTreeSet<_> = module.children.iter().flat_map(|child| &child.pids).collect();
    vec![
        module.name.clone(),
        node.to_owned(),
        module.state.to_string(),
        joined(&module.version),
        joined(module.pids.iter().filter(|pid| !callers_pids.contains(pid))),
        joined(module.uptime_ms.map(age)),
        joined((module.memory > 0).then_some(ByteSize(module.memory))),
        module.calls.to_string(),
        module.errors.to_string(),
        output::dated(&module.last_cause, &module.last_cause_time),
    ]
}
