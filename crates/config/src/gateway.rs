//! The `[gateway]` table: the door by which a team's MCP clients reach the mesh.

use std::net::SocketAddr;

use crate::bus::Reads;
use crate::section::Section;
use crate::{Auth, ConfigError, values};

/// The `[gateway]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GatewayConfig {
    /// Where it listens.
    pub listen: SocketAddr,
    /// Credentials of its own for the bus.
    pub bus: Option<Auth>,
}

impl GatewayConfig {
    /// `reads` is told of the variables and files that no bundle may have.
    pub(crate) fn read(gateway: &Section, reads: &mut Reads) -> Result<Option<Self>, ConfigError> {
        if !gateway.is_present() {
            return Ok(None);
        }

        let bus = gateway.section("bus")?;
        Ok(Some(Self {
            listen: gateway.required("listen", values::parse_address)?,
            bus: if bus.is_present() { Some(Auth::read(&bus, reads)?) } else { None },
        }))
    }

    /// Whether it tells its clients apart, and so calls as a delegate.
    pub fn names_callers(&self) -> bool {
        false
    }

    /// The keys in which `new` differs that a running gateway cannot take over.
    pub fn needs_restart(old: Option<&Self>, new: Option<&Self>) -> Vec<String> {
        if old == new { Vec::new() } else { vec!["gateway".to_owned()] }
    }
}
