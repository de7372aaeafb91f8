//! Prints what a keeper costs: its memory, its time beside a plain spawn, and any growth over 1,000 crashes.

use std::error::Error;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use mesh_process::{Launch, Ledger};

const CYCLES: usize = 1000;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    let mut launch = Launch::new("/bin/sleep");
    launch.args = vec!["60".into()];
    launch.ledger = Some(Ledger::open(folder.path())?);

    // With two, the pages of the keeper's program count as shared, as they do on a node.
    let children = [launch.spawn().await?, launch.spawn().await?];
    let keeper = field(&format!("/proc/{}/status", children[0].pid()), "PPid:")?;
    let memory = |name| field(&format!("/proc/{keeper}/smaps_rollup"), name);
    println!("keeper, private memory   {} KiB", memory("Private_Clean:")? + memory("Private_Dirty:")?);
    println!("keeper, page tables      {} KiB", field(&format!("/proc/{keeper}/status"), "VmPTE:")?);
    for child in children {
        child.kill();
        child.gone().await;
    }

    (launch.program, launch.args) = ("/bin/false".into(), Vec::new());
    let (mut plain, mut kept) = (vec![Duration::ZERO; CYCLES], vec![Duration::ZERO; CYCLES]);
    // Lets the allocator and the runtime reach their working size first.
    for _ in 0..100 {
        launch.spawn().await?.gone().await;
    }
    let before = footprint()?;
    for (plain, kept) in plain.iter_mut().zip(&mut kept) {
        let began = Instant::now();
        Command::new(&launch.program).status()?;
        *plain = began.elapsed();
        let began = Instant::now();
        launch.spawn().await?.gone().await;
        *kept = began.elapsed();
    }
    let after = footprint()?;
    let (plain, kept) = (median(plain), median(kept));
    println!("launch to reaped, median of {CYCLES}");
    println!("  plain spawn            {plain:.2?}");
    println!("  with keeper and ledger {kept:.2?}");
    println!("  added                  {:.2?}", kept.saturating_sub(plain));
    println!("owner, before and after");
    println!("  descriptors            {} -> {}", before.0, after.0);
    println!("  anonymous memory       {} -> {} KiB", before.1, after.1);
    Ok(())
}

fn footprint() -> Outcome<(usize, u64)> {
    Ok((fs::read_dir("/proc/self/fd")?.count(), field("/proc/self/status", "RssAnon:")?))
}

fn field(path: &str, name: &str) -> Outcome<u64> {
    let text = fs::read_to_string(path)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.ok_or_else(|| format!("{path} has no {name}"))?.parse()?)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
