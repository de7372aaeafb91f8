//! A session, and where its children are. With `isolate = "session"` a module keeps a session's state in one child on
//! one node, so the session's calls must all go there.

use crate::Error;
use mesh_protocol::{Failure, is_session_id};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// One conversation of one caller with the mesh; cheap to clone. See [`Client::with_session`](crate::Client::with_session).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Session(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Empty for the session of a caller that names none.
    id: String,
    places: Mutex<Places>,
}

/// Only modules and seats that a node has answered for are kept, so this grows no larger than the mesh.
#[derive(Debug, Default)]
struct Places {
    by_module: HashMap<String, Place>,
    /// The module that has answered for each seat.
    holders: HashMap<String, String>,
    /// By module: a loss that only a request in the background has heard of.
    untold: HashMap<String, Failure>,
}

/// Where a session's calls to one module go. With no node and no child, the module has no child for each session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) module: String,
    pub(crate) node: Option<String>,
    /// The node's token for the child, from the first reply on.
    pub(crate) child: Option<String>,
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

impl Session {
    /// A new session, with an id that nobody can guess.
    pub fn new() -> Self {
        let mut bytes = [0; 16];
        // The kernel fills up to 256 bytes whole and without fail once its pool is ready, which this waits for.
        while rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).is_err() {}
        Self::of(format!("{:032x}", u128::from_ne_bytes(bytes)))
    }

    /// A session with an id of the caller's choice. Where its children are is known to this value and its clones alone.
    pub fn with_id(id: &str) -> Result<Self, Error> {
        if !is_session_id(id) {
            return Err(Error::Invalid(format!(
                "{id:?} cannot name a session: that takes 1 to 128 printable characters"
            )));
        }
        Ok(Self::of(id.to_owned()))
    }

    /// The session that a named caller is in when it sends no header.
    pub(crate) fn unnamed() -> Self {
        Self::of(String::new())
    }

    fn of(id: String) -> Self {
        Self(Arc::new(Shared { id, places: Mutex::default() }))
    }

    /// What its requests have as `Mesh-Session`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn header(&self) -> Option<&str> {
        Some(self.id()).filter(|id| !id.is_empty())
    }

    /// `name` is a seat's or a module's.
    pub(crate) fn place(&self, is_seat: bool, name: &str) -> Option<Place> {
        let places = self.0.places.lock();
        let module = if is_seat { places.holders.get(name)? } else { name };
        places.by_module.get(module).cloned()
    }

    /// Takes a place unless another call has found one for that module meanwhile, and returns the one that holds.
    pub(crate) fn settle(&self, seat: Option<&str>, place: Place) -> Place {
        let mut places = self.0.places.lock();
        if let Some(seat) = seat {
            places.holders.insert(seat.to_owned(), place.module.clone());
        }
        places.by_module.entry(place.module.clone()).or_insert(place).clone()
    }

    /// Notes the child that has answered a call. `sent` is the child that the call was meant for.
    pub(crate) fn answered(&self, seat: Option<&str>, sent: Option<&str>, place: Place) {
        // A late reply from a child whose loss has been reported must not bring that child back.
        if sent.is_some() && self.place(false, &place.module).is_none_or(|known| known.child.as_deref() != sent) {
            return;
        }

        self.settle(seat, place.clone());
        if let Some(known) = self.0.places.lock().by_module.get_mut(&place.module)
            && (known.child.is_none() || known.child == place.child)
        {
            *known = place;
        }
    }

    /// The caller has been told that the session is lost there, so its next call begins anew.
    pub(crate) fn forget(&self, lost: &Place) {
        let mut places = self.0.places.lock();
        if places.by_module.get(&lost.module).is_some_and(|known| known.child == lost.child) {
            places.by_module.remove(&lost.module);
        }
    }

    /// Keeps a loss for the session's next call to that module.
    pub(crate) fn keep_untold(&self, module: &str, loss: Failure) {
        self.0.places.lock().untold.insert(module.to_owned(), loss);
    }

    /// `name` is a seat's or a module's.
    pub(crate) fn take_untold(&self, is_seat: bool, name: &str) -> Option<Failure> {
        let Places { holders, untold, .. } = &mut *self.0.places.lock();
        untold.remove(if is_seat { holders.get(name)?.as_str() } else { name })
    }

    /// The node has left a call unanswered. Any node may get the next, and says so unless it has the child.
    pub(crate) fn doubt(&self, silent: &Place) {
        if silent.child.is_none() {
            return self.forget(silent);
        }
        if let Some(known) = self.0.places.lock().by_module.get_mut(&silent.module).filter(|known| *known == silent) {
            known.node = None;
        }
    }

    /// Forgets every place, and returns the modules that have a child for it.
    pub(crate) fn end(&self) -> Vec<String> {
        let places = std::mem::take(&mut *self.0.places.lock()).by_module.into_values();
        places.filter(|place| place.node.is_some() || place.child.is_some()).map(|place| place.module).collect()
    }
}
