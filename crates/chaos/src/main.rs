//! `./dev chaos`

use clap::Parser;
use std::{fs, path::PathBuf, process::ExitCode};

/// Runs a fleet under seeded faults, and checks its history
#[derive(Parser)]
struct Args {
    /// The mesh-tools to run
    binary: PathBuf,
    /// Where the history and the nodes' logs are kept
    folder: PathBuf,
    /// How many faults; this is rounded up to a multiple of 20, one of each kind
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    faults: u16,
    /// Decides the faults and the calls
    seed: u64,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> std::io::Result<ExitCode> {
    let Args { binary, folder, faults, seed } = Args::parse();
    fs::create_dir_all(&folder)?;
    println!("{faults} faults, seed {seed}; the history and the logs go to {}", folder.display());
    let history = mesh_chaos::run(&std::path::absolute(binary)?, faults.into(), seed, &folder).await;
    fs::write(folder.join("history.json"), serde_json::to_vec(&history)?)?;
    let verdict = mesh_chaos::check(&history);
    print!("{verdict}");
    Ok(if verdict.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
