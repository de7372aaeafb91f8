//! A module's state, as the bus names it.

use mesh_protocol::State;
use mesh_supervisor::Status;

pub(crate) fn state_on_bus(state: mesh_supervisor::State) -> State {
    match state {
        mesh_supervisor::State::Starting => State::Starting,
        mesh_supervisor::State::Ready => State::Ready,
        mesh_supervisor::State::Idle => State::Idle,
        mesh_supervisor::State::Failed => State::Failed,
    }
}

/// The same, with its health. That holds through the relaunches that are to restore it.
pub(crate) fn shown_state(status: &Status) -> State {
    match state_on_bus(status.state) {
        state if state == State::Failed || status.unhealthy.is_none() => state,
        _ => State::Unhealthy,
    }
}
