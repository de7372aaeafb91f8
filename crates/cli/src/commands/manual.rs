//! `mesh-tools completions` and `mesh-tools man`

use super::{Outcome, verdict};
use anyhow::Context;
use clap::CommandFactory;
use std::path::Path;

pub(super) fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Cli::command(), "mesh-tools", &mut script);
    crate::output::print(String::from_utf8_lossy(&script))?;
    verdict(true)
}

pub(super) fn pages(folder: &Path) -> Outcome {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(crate::Cli::command(), folder));
    written.with_context(|| format!("cannot write the man pages into {}", folder.display()))?;
    verdict(true)
}
