//! Plans faults from a seed.

use crate::SIZE;
use crate::history::Kind;
use std::time::Duration;

const PACE: Duration = Duration::from_millis(700);
/// Both sides of the lease, the publish timeout and the call timeout.
const HOLDS_MS: [u64; 5] = [50, 200, 600, 1400, 2400];
/// Long enough for the other servers to elect a leader, and for the one that is cut off to learn that it is none.
const LONG_SPLIT_MS: u64 = 9000;

pub(crate) struct Planned {
    /// Counted over the whole run.
    pub(crate) number: usize,
    /// The earliest that it begins, from the start of its round.
    pub(crate) due: Duration,
    pub(crate) kind: Kind,
    pub(crate) target: usize,
    pub(crate) module: &'static str,
    pub(crate) hold: Duration,
    /// Picks among the forms that a kind has. It is below 12.
    pub(crate) variant: usize,
}

/// Each round has one fault of every kind.
pub(crate) fn rounds(count: usize, seed: u64) -> Vec<Vec<Planned>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rounds = Vec::new();
    for round in 0..count {
        let mut kinds = Kind::ALL;
        rng.shuffle(&mut kinds);

        let mut faults = Vec::new();
        for (place, kind) in kinds.into_iter().enumerate() {
            let is_long = matches!(kind, Kind::Split | Kind::OneWaySplit) && rng.u8(..5) == 0;
            faults.push(Planned {
                number: round * kinds.len() + place,
                due: PACE * place as u32,
                kind,
                target: rng.usize(..SIZE),
                module: rng
                    .choice(["work", "work", "cron", "cron", "audit", "vault", "desk", "notes", "shop"])
                    .unwrap(),
                hold: Duration::from_millis(if is_long { LONG_SPLIT_MS } else { rng.choice(HOLDS_MS).unwrap() }),
                variant: rng.usize(..12),
            });
        }
        rounds.push(faults);
    }
    rounds
}
