//! A configuration whose file may be missing or have a mistake. Its node may still be running, and must be found.

use crate::usage;
use mesh_config::{Config, Source};
use mesh_runtime::LocalNode;

pub(crate) struct Loaded {
    /// After a mistake, it has only what the flags and the environment say.
    pub(crate) config: Config,
    mistake: Option<String>,
}

impl Loaded {
    /// Entries that are a URL count, as they do for the node of `mcp --start`.
    pub(crate) fn leniently(source: &Source) -> anyhow::Result<Self> {
        let remote_flag = true;
        match source.load_with(remote_flag) {
            Ok(config) => Ok(Self { config, mistake: None }),
            Err(mistake) => {
                let config = Source { file: None, ..source.clone() }.load().map_err(|_| usage(&mistake))?;
                Ok(Self { config, mistake: Some(mistake.to_string()) })
            }
        }
    }

    pub(crate) fn ensure_valid(&self) -> anyhow::Result<()> {
        self.mistake.as_ref().map_or(Ok(()), |mistake| Err(usage(mistake)))
    }

    /// Makes the configuration lead to a node that is running.
    pub(crate) fn point_at(&mut self, node: &LocalNode) {
        if let Some(mistake) = &self.mistake {
            tracing::warn!(target: "mesh", "the node goes on with its earlier configuration: {mistake}");
        }
        node.point(&mut self.config);
    }
}
