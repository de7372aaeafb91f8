//! `mesh-tools seats`

use super::{Outcome, verdict};
use crate::mesh::{Mesh, catalogues};
use crate::output::{self, joined};
use std::collections::BTreeMap;

#[derive(Default, serde::Serialize)]
struct Seat {
    seat: String,
    exclusive: bool,
    token: Option<u64>,
    holders: Vec<Place>,
    standbys: Vec<Place>,
}

#[derive(serde::Serialize)]
struct Place {
    module: String,
    node: String,
    state: mesh_client::State,
}

pub(super) async fn run(mesh: Mesh) -> Outcome {
    let mut seats = BTreeMap::<String, Seat>::new();
    for catalogue in catalogues(&mesh.settings.connect().await?).await? {
        for module in &catalogue.modules {
            for group in module.registrations.iter().filter(|group| group.held == Some(true) || group.exclusive) {
                let seat = seats
                    .entry(group.module.clone())
                    .or_insert_with(|| Seat { seat: group.module.clone(), ..Seat::default() });
                (seat.exclusive, seat.token) = (seat.exclusive || group.exclusive, seat.token.max(group.token));
                let place = Place { module: module.name.clone(), node: catalogue.node.clone(), state: module.state };
                if group.held == Some(true) { seat.holders.push(place) } else { seat.standbys.push(place) }
            }
        }
    }
    let places =
        |places: &[Place]| joined(places.iter().map(|at| format!("{} on {} ({})", at.module, at.node, at.state)));
    let row = |seat: &Seat| {
        let kind = if seat.exclusive { "exclusive" } else { "shared" };
        vec![seat.seat.clone(), kind.to_owned(), places(&seat.holders), joined(seat.token), places(&seat.standbys)]
    };
    match mesh.json {
        true => output::print_json(&seats.values().collect::<Vec<_>>())?,
        false => output::print(output::table("SEAT,KIND,HOLDERS,TOKEN,STANDBYS", seats.values().map(row)))?,
    }
    verdict(true)
}
