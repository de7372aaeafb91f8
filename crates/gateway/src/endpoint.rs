//! Where the gateway listens, with all that it must have read before it does.

use crate::Error;
use crate::door::{Door, Token};
use crate::tls::Tls;
use mesh_config::Config;
use mesh_config::gateway::GatewayConfig;
use rustix::process::{Resource, getrlimit};
use std::net::SocketAddr;
use std::path::Path;

/// The name that a gateway with `tokens` or `oidc` calls as, unless it is given another.
pub const DELEGATE: &str = "gateway";
const TOKEN_VARIABLE: &str = "MESH_TOOLS_MCP_TOKEN";

/// An address that is safe to listen on.
pub struct Endpoint {
    pub(crate) table: GatewayConfig,
    pub(crate) door: Door,
    pub(crate) tls: Option<Tls>,
}

/// Fails as `serve` would over the configuration's `[gateway]` and its files, and returns any warnings. It binds no port
/// and asks no server.
pub fn check_door(config: &Config) -> Result<Vec<String>, Error> {
    let Some(table) = &config.gateway else { return Ok(Vec::new()) };

    let mut warnings = Endpoint::configured(config, None)?.warnings();
    if table.names_callers() && !config.callers.is_delegate(DELEGATE) {
        warnings.push(format!("callers.delegates lacks {DELEGATE}, so the gateway needs --as with a name that it has"));
    }
    Ok(warnings)
}

impl Endpoint {
    /// `hosts` are the names that clients may know the gateway by, beside `localhost` and IP addresses.
    pub fn new(address: SocketAddr, token: Option<Token>, hosts: &[String]) -> Result<Self, Error> {
        let mut table = GatewayConfig::default();
        table.listen = address;
        table.allow_hosts = hosts.to_vec();
        Self::of_table(table, None, token)
    }

    /// As the configuration's `[gateway]` says. Whoever has the token in `token_file` is let in too, under no name.
    #[doc(hidden)]
    pub fn configured(config: &Config, token_file: Option<&Path>) -> Result<Self, Error> {
        let table = config.gateway.clone().unwrap_or_default();
        // A variable that is left over from before callers had names must not let anybody past them.
        let variable = std::env::var_os(TOKEN_VARIABLE).filter(|_| !table.names_callers());

        let token = match token_file {
            Some(file) => Some(Token::in_file(file)?),
            None => variable.map(|text| Token::new(&text.to_string_lossy(), TOKEN_VARIABLE)).transpose()?,
        };
        Self::of_table(table, Some(config), token)
    }

    fn of_table(mut table: GatewayConfig, config: Option<&Config>, token: Option<Token>) -> Result<Self, Error> {
        // The rest are for the bus, and for the pipes of a node in the same process.
        let descriptors = getrlimit(Resource::Nofile).maximum.and_then(|limit| usize::try_from(limit / 2).ok());
        table.limits.connections = table.limits.connections.min(descriptors.unwrap_or(usize::MAX));

        let door = Door::new(&table, config, token)?;
        if door.is_open() && !is_loopback(table.listen) {
            return Err(Error(format!(
                "other machines can reach {}, so it needs a bearer token: set `tokens` or `oidc` under [gateway], give \
                 --token-file FILE, or set {TOKEN_VARIABLE}",
                table.listen
            )));
        }

        let tls = table.tls.as_ref().map(Tls::new).transpose()?;
        Ok(Self { table, door, tls })
    }

    /// What its operator should know.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Self { table, door, tls } = self;
        let mut warnings: Vec<_> = door.warnings().collect();

        let has_proxy = table.url.as_ref().is_some_and(|url| url.starts_with("https:"));
        if table.names_callers() && tls.is_none() && !has_proxy && !is_loopback(table.listen) {
            warnings.push(format!(
                "tokens reach {} unencrypted: set gateway.tls, or put a proxy in front and give its https URL as \
                 gateway.url",
                table.listen
            ));
        }
        warnings
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
