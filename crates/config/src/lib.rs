//! The configuration of a mesh-tools node: our own format and those of MCP clients, layered under the
//! environment and flags. Knows no process and no bus.

mod access;
mod audit;
mod budget;
mod bus;
mod callers;
mod clients;
mod document;
mod env_file;
mod environment;
mod error;
#[doc(hidden)]
pub mod gateway;
mod include;
mod invocation;
mod keys;
mod launch;
mod module;
mod node;
mod overrides;
mod own_gateway;
#[doc(hidden)]
pub mod remote;
mod schema;
mod section;
mod source;
mod telemetry;
mod template;
mod values;
mod warnings;

pub use bus::{Auth, BusConfig, Tls};
#[doc(hidden)]
pub use document::read_toml_text;
pub use env_file::read_env_file;
pub use environment::{Environment, default_state_dir};
pub use error::ConfigError;
pub use invocation::Invocation;
#[doc(hidden)]
pub use invocation::{CodeArgument, LOADER_VARIABLES};
pub use module::{Isolate, Limits, ModuleConfig, Reaction, Sandbox, SandboxMode, Start, Swap, Watch};
pub use node::{Config, EventsConfig};
pub use schema::schema;
pub use source::Source;
pub use template::expand;
pub use values::parse_duration;

#[doc(hidden)]
pub use {
    access::{CallerPattern, Condition, Rate, Rule},
    audit::AuditConfig,
    callers::Callers,
    environment::looks_secret,
    invocation::{is_interpreter, is_named_like_code},
    module::{Definition, HealthCall, callers_files},
    own_gateway::{FileIdentity, config_argument, expand_home},
    telemetry::{OTLP_HEADER_VARIABLES, TelemetryConfig, parse_collector_url},
};
