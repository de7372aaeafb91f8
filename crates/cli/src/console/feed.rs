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
    pub(super) data: Excerpt,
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
            data: Excerpt::of(&event.data),
        });
    }

    /// The latest comes first.
    pub(super) fn events(&self) -> impl Iterator<Item = &Heard> {
        self.0.iter()
    }
}

/// The start of an event's data. It is made fit to show only when it is shown, since most events of a flood never are.
pub(super) struct Excerpt {
    start: Vec<u8>,
    size: usize,
}

impl Excerpt {
    pub(super) fn of(data: &[u8]) -> Self {
        Self { start: data[..data.len().min(LONGEST_DATA)].to_vec(), size: data.len() }
    }
}

impl std::fmt::Display for Excerpt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&plain(&String::from_utf8_lossy(&self.start)))?;
        if self.size > self.start.len() {
            write!(f, "… ({} bytes)", self.size)?;
        }
        Ok(())
    }
}
