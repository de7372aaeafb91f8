//! The latest events that the console has heard.

use crate::output::plain;
use mesh_client::Event;
use std::collections::VecDeque;

pub(super) const MOST_EVENTS: usize = 500;
/// As many bytes of an event's data as are kept.
const LONGEST_DATA: usize = 2048;

#[derive(Default)]
pub(super) struct Feed(VecDeque<Heard>);

/// Anybody with the right may publish an event, so each of its texts is cut.
pub(super) struct Heard {
    pub(super) time: String,
    /// `<module>.<event>`.
    pub(super) name: String,
    pub(super) node: String,
    pub(super) data: String,
}

impl Feed {
    pub(super) fn add(&mut self, event: Event) {
        if self.0.len() == MOST_EVENTS {
            self.0.pop_back();
        }
        self.0.push_front(Heard {
            time: format!("{:.40}", event.time),
            name: format!("{:.64}.{:.255}", event.module, event.event),
            node: format!("{:.64}", event.node),
            data: start_of_data(&event.data),
        });
    }

    /// The latest comes first.
    pub(super) fn events(&self) -> impl Iterator<Item = &Heard> {
        self.0.iter()
    }
}

pub(super) fn start_of_data(data: &[u8]) -> String {
    let text = plain(&String::from_utf8_lossy(&data[..data.len().min(LONGEST_DATA)]));
    if data.len() > LONGEST_DATA { format!("{text}… ({} bytes)", data.len()) } else { text }
}
