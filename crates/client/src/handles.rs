//! Further handles on a client's connection: under a name, for another caller, or in a session.

use crate::session::Session;
use crate::speaker::Speaker;
use crate::{Client, Error};
use mesh_protocol::{ANONYMOUS, encode_groups, is_caller_name, not_a_caller_name};

fn check_name(name: &str) -> Result<(), Error> {
    if is_caller_name(name) { Ok(()) } else { Err(Error::Invalid(not_a_caller_name(name))) }
}

impl Client {
    /// A handle on the same connection that calls under this name. The bus's permissions decide whether it may.
    pub fn with_caller(&self, name: &str) -> Result<Self, Error> {
        check_name(name)?;
        if name == ANONYMOUS {
            return Ok(self.with_speaker(Speaker::default()));
        }

        let session = Some(Session::unnamed());
        Ok(self.with_speaker(Speaker { name: Some(name.to_owned()), session, ..Speaker::default() }))
    }

    /// For a delegate: a handle on the same connection that speaks for another caller, in no session yet.
    pub fn on_behalf_of(&self, caller: &str, groups: &[String]) -> Result<Self, Error> {
        check_name(caller)?;
        Ok(self.with_speaker(Speaker {
            name: self.speaker().name.clone(),
            principal: Some(caller.to_owned()),
            groups: Some(encode_groups(groups)).filter(|groups| !groups.is_empty()),
            ..Speaker::default()
        }))
    }

    /// For a delegate: a handle on the same connection that is shown all that any caller could see.
    #[doc(hidden)]
    #[must_use]
    pub fn unfiltered(&self) -> Self {
        self.with_speaker(Speaker { name: self.speaker().name.clone(), is_unfiltered: true, ..Speaker::default() })
    }

    /// A handle on the same connection whose calls belong to this session.
    #[must_use]
    pub fn with_session(&self, session: &Session) -> Self {
        self.with_speaker(Speaker { session: Some(session.clone()), ..self.speaker().clone() })
    }
}
