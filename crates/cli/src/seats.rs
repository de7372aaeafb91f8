//! Who holds each seat, and who stands by, according to the nodes' catalogues.

use mesh_client::{Catalogue, State};
use std::collections::BTreeMap;

#[derive(Default, Clone, serde::Serialize)]
pub(crate) struct Seat {
    pub(crate) seat: String,
    pub(crate) exclusive: bool,
    pub(crate) token: Option<u64>,
    pub(crate) holders: Vec<Place>,
    pub(crate) standbys: Vec<Place>,
}

#[derive(Clone, serde::Serialize)]
pub(crate) struct Place {
    pub(crate) module: String,
    pub(crate) node: String,
    pub(crate) state: State,
}

impl Seat {
    pub(crate) fn kind(&self) -> &'static str {
        if self.exclusive { "exclusive" } else { "shared" }
    }
}

/// By name.
pub(crate) fn of(catalogues: &[Catalogue]) -> Vec<Seat> {
    let mut seats = BTreeMap::<&str, Seat>::new();
    for catalogue in catalogues {
        for module in &catalogue.modules {
            for group in module.registrations.iter().filter(|group| group.held == Some(true) || group.exclusive) {
                let seat = seats.entry(&group.module).or_default();
                seat.seat.clone_from(&group.module);
                seat.exclusive |= group.exclusive;
                seat.token = seat.token.max(group.token);

                let place = Place { module: module.name.clone(), node: catalogue.node.clone(), state: module.state };
                if group.held == Some(true) { seat.holders.push(place) } else { seat.standbys.push(place) }
            }
        }
    }
    seats.into_values().collect()
}
