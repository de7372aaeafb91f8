//! What this node's copy of a module can do for the messages of one route.

use crate::module::BusModule;
use crate::module::tenure::Tenure;
use mesh_config::Reaction;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Works,
    /// It is healthy, but the lease is another's.
    StandsBy,
    /// It is starting, has failed or is unhealthy, or cannot use the store of leases.
    Unready,
}

impl Role {
    pub(super) fn for_tools(module: &BusModule) -> Self {
        if module.works() { Self::Works } else { Self::Unready }
    }

    pub(super) fn for_seat(module: &BusModule, seat: &str) -> Self {
        // A reload has taken the seat away, and its route is about to end.
        if !module.has_seat(seat) {
            return Self::StandsBy;
        }
        if !is_exclusive(module, seat) {
            return Self::for_tools(module);
        }
        match module.tenures().get(seat) {
            Some(Tenure::Holds { .. }) => Self::Works,
            Some(Tenure::StandsBy(_)) | None if module.works() => Self::StandsBy,
            Some(Tenure::StandsBy(_) | Tenure::Barred(_)) | None => Self::Unready,
        }
    }

    pub(crate) fn for_reaction(module: &BusModule, on: &Reaction) -> Self {
        let Some((seat, _verb)) = on.tool.split_once('.').filter(|(seat, _)| is_exclusive(module, seat)) else {
            return Self::for_tools(module);
        };

        // No caller is there to be told why not, so only the holder takes events for an exclusive seat's verbs.
        if Self::for_seat(module, seat) == Self::Works { Self::Works } else { Self::StandsBy }
    }
}

fn is_exclusive(module: &BusModule, seat: &str) -> bool {
    module.config().exclusive_seats.iter().any(|other| other == seat)
}

/// Waits until `condition` holds. It is tested whenever something has changed that a role depends on.
pub(super) async fn wait_until(module: &BusModule, condition: impl Fn() -> bool) {
    let mut statuses = module.supervisor.statuses();
    let mut tenures = module.tenures().changes();

    while !condition() {
        tokio::select! {
            _ = statuses.changed() => {}
            _ = tenures.changed() => {}
        }
    }
}
