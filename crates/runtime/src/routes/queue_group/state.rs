//! Whether this node belongs in a queue group. No I/O, and time is passed in.
//!
//! A copy that works is always a member. One that is starting, unhealthy or failed leaves the group while another
//! copy answers its probes. If none does, it stays, so that callers get an answer instead of "no responders".

use crate::routes::role::Role;
use std::time::{Duration, Instant};

/// Nobody may be taking the calls yet, so the first probe is brief.
const FIRST_PROBE: Duration = Duration::from_millis(300);
/// A working copy that is merely slow must not be taken for gone.
const LATER_PROBE: Duration = Duration::from_secs(1);
/// Short enough to join before a copy that has announced its stop leaves.
const HANDOVER_PROBE: Duration = crate::routes::HANDOVER.checked_div(2).unwrap();
const PROBE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub(super) enum Event {
    Role(Role),
    /// The probe that [`Wait::Probe`] asked for has ended.
    Probed {
        answered: bool,
    },
    /// Another copy has published a lifecycle event. `can_take_over` says that it is stopping while this copy is
    /// starting, which can keep the calls. A failed copy would only fail them, so it takes its time.
    PeerChanged {
        can_take_over: bool,
    },
    /// The time in [`Wait::Until`] has come.
    Tick,
}

/// What the owner must wait for, beside a change of role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Nothing,
    /// Ask whether another copy works, and wait this long for an answer.
    Probe(Duration),
    /// This time, or a lifecycle event of another copy.
    Until(Instant),
}

#[derive(Debug)]
pub(super) struct QueueGroup {
    role: Role,
    /// `None` until the first decision.
    is_member: Option<bool>,
    wait: Wait,
}

impl QueueGroup {
    pub(super) fn new(role: Role) -> Self {
        let mut group = Self { role, is_member: None, wait: Wait::Nothing };
        group.enter(role);
        group
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match (event, self.wait) {
            (Event::Role(role), _) if role != self.role => self.enter(role),
            (Event::Probed { answered }, Wait::Probe(_)) => {
                self.is_member = Some(!answered);
                self.wait = Wait::Until(now + PROBE_PAUSE);
            }
            (Event::PeerChanged { can_take_over }, Wait::Until(_)) => {
                self.wait = Wait::Probe(if can_take_over { HANDOVER_PROBE } else { LATER_PROBE });
            }
            (Event::Tick, Wait::Until(time)) if time <= now => self.wait = Wait::Probe(LATER_PROBE),
            (Event::Role(_) | Event::Probed { .. } | Event::PeerChanged { .. } | Event::Tick, _) => {}
        }
    }

    fn enter(&mut self, role: Role) {
        self.role = role;
        match role {
            Role::Works | Role::StandsBy => {
                self.is_member = Some(role == Role::Works);
                self.wait = Wait::Nothing;
            }
            // Membership stays as it is until the probe has ended.
            Role::Unready => self.wait = Wait::Probe(if self.is_member.is_some() { LATER_PROBE } else { FIRST_PROBE }),
        }
    }

    pub(super) fn role(&self) -> Role {
        self.role
    }

    /// `None` until the first decision.
    pub(super) fn is_member(&self) -> Option<bool> {
        self.is_member
    }

    pub(super) fn wait(&self) -> Wait {
        self.wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_unready_copy_is_a_member_only_while_no_other_answers() {
        let now = Instant::now();
        let mut group = QueueGroup::new(Role::Unready);
        assert_eq!((group.is_member(), group.wait()), (None, Wait::Probe(FIRST_PROBE)));

        group.handle(Event::Probed { answered: true }, now);
        assert_eq!((group.is_member(), group.wait()), (Some(false), Wait::Until(now + PROBE_PAUSE)));

        group.handle(Event::Tick, now + PROBE_PAUSE);
        assert_eq!(group.wait(), Wait::Probe(LATER_PROBE));
        group.handle(Event::Probed { answered: false }, now);
        assert_eq!(group.is_member(), Some(true));
    }

    #[test]
    fn a_copy_that_stops_working_stays_until_another_has_answered() {
        let mut group = QueueGroup::new(Role::Works);
        group.handle(Event::Role(Role::Unready), Instant::now());
        assert_eq!((group.is_member(), group.wait()), (Some(true), Wait::Probe(LATER_PROBE)));
    }

    #[test]
    fn a_starting_copy_decides_before_a_stopping_one_has_left() {
        let now = Instant::now();
        let mut group = QueueGroup::new(Role::Unready);
        group.handle(Event::Probed { answered: true }, now);
        group.handle(Event::PeerChanged { can_take_over: true }, now);
        assert!(matches!(group.wait(), Wait::Probe(timeout) if timeout < crate::routes::HANDOVER));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn in_any_history_membership_follows_the_role_or_the_last_probe(
            steps in prop::collection::vec((0..6usize, any::<bool>(), 0..700u64), 0..80)
        ) {
            let mut now = Instant::now();
            let mut role = Role::Unready;
            let mut group = QueueGroup::new(role);

            for (kind, flag, millis) in steps {
                now += Duration::from_millis(millis);
                let before = group.is_member();
                let was_probing = matches!(group.wait(), Wait::Probe(_));
                let event = match kind {
                    0..3 => {
                        role = [Role::Works, Role::StandsBy, Role::Unready][kind];
                        Event::Role(role)
                    }
                    3 => Event::Probed { answered: flag },
                    4 => Event::PeerChanged { can_take_over: flag },
                    _ => Event::Tick,
                };
                group.handle(event, now);

                let expected = match (role, event) {
                    (Role::Works, _) => Some(true),
                    (Role::StandsBy, _) => Some(false),
                    (Role::Unready, Event::Probed { answered }) if was_probing => Some(!answered),
                    (Role::Unready, _) => before,
                };
                prop_assert_eq!(group.is_member(), expected);

                // Only an unready copy probes, and it never stops looking.
                match group.wait() {
                    Wait::Nothing => prop_assert_ne!(role, Role::Unready),
                    Wait::Probe(_) => prop_assert_eq!(role, Role::Unready),
                    Wait::Until(time) => prop_assert!(role == Role::Unready && time <= now + PROBE_PAUSE),
                }
            }
        }
    }
}
