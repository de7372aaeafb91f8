//! The call that shows whether a bundle works.

use std::time::Duration;

use super::parse_nonempty;
use crate::ConfigError;
use crate::section::Section;

/// A module's `health` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct HealthCall {
    pub tool: String,
    /// One JSON object.
    pub args: String,
    pub every: Duration,
    pub failures: usize,
}

impl HealthCall {
    pub(super) fn read(module: &Section, exclusive_seats: &[String]) -> Result<Option<Box<Self>>, ConfigError> {
        let health = module.section("health")?;
        if !health.is_present() {
            return Ok(None);
        }

        let tool = health.required("tool", parse_nonempty)?;
        if let Some((seat, _verb)) = tool.split_once('.')
            && exclusive_seats.iter().any(|exclusive| exclusive == seat)
        {
            let problem = format!("cannot be a verb of the exclusive seat {seat}: standbys make the call too");
            return Err(health.error("tool", problem));
        }

        let args = serde_json::Value::from(health.object("args")?).to_string();
        Ok(Some(Box::new(Self { tool, args, every: health.duration("every")?, failures: health.count("failures")? })))
    }
}
