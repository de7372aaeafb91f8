//! `mesh-tools seats`

use super::{Outcome, verdict};
use crate::mesh::{Mesh, catalogues};
use crate::output::{self, joined};
use crate::seats::{self, Place, Seat};

pub(super) async fn run(mesh: Mesh) -> Outcome {
    let seats = seats::of(&catalogues(&mesh.settings.connect().await?).await?);
    match mesh.json {
        true => output::print_json(&seats)?,
        false => output::print(output::table("SEAT,KIND,HOLDERS,TOKEN,STANDBYS", seats.iter().map(row)))?,
    }
    verdict(true)
}

fn row(seat: &Seat) -> Vec<String> {
    let places =
        |places: &[Place]| joined(places.iter().map(|at| format!("{} on {} ({})", at.module, at.node, at.state)));
    vec![seat.seat.clone(), seat.kind().to_owned(), places(&seat.holders), joined(seat.token), places(&seat.standbys)]
}
