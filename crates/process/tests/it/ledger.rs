//! A sweep ends what is recorded, and nothing else.

use std::fs;
use std::path::{Path, PathBuf};

use mesh_process::{Ledger, SpawnError};

use crate::fixtures::*;

fn record(folder: &Path, boot: &str, process: Process) -> PathBuf {
    let path = folder.join(format!("{:032x}.launch", fastrand::u128(..)));
    fs::write(&path, format!("mesh-launch 1\nboot {boot}\nprocess {} {}\n", process.pid, process.started)).unwrap();
    path
}

fn this_boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().into()
}

#[tokio::test]
async fn a_process_is_ended_only_if_pid_start_time_and_boot_all_match() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let child = sh("read line").spawn().await.unwrap();
    let process = Process::living(child.pid());

    record(folder.path(), "an-earlier-boot", process);
    record(folder.path(), &this_boot(), Process { started: process.started - 1, ..process });
    assert_eq!(ledger.sweep(PATIENCE).await.unwrap(), 0);
    assert!(process.is_alive() && ledger.is_empty().unwrap());

    record(folder.path(), &this_boot(), process);
    assert_eq!(ledger.sweep(PATIENCE).await.unwrap(), 1);
    assert!(!process.is_alive() && ledger.is_empty().unwrap());
}

#[tokio::test]
async fn the_variable_alone_finds_a_process() {
    let folder = tempfile::tempdir().unwrap();
    let mark = format!("{:032x}", fastrand::u128(..));
    fs::write(folder.path().join(format!("{mark}.launch")), format!("mesh-launch 1\nboot {}\n", this_boot())).unwrap();
    let mut child = sh(&format!("MESH_LAUNCH={mark} exec sh -c 'echo up; read line'")).spawn().await.unwrap();
    next_line(&mut child).await;
    assert_eq!(Ledger::open(folder.path()).unwrap().sweep(PATIENCE).await.unwrap(), 1);
    assert_eq!(soon(child.wait()).await.code(), 137);
}

#[tokio::test]
async fn an_unreadable_entry_is_named_and_kept_after_the_rest_are_swept() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let [kept, empty] = [1, 2].map(|mark| folder.path().join(format!("{mark:032x}.launch")));
    for content in [&b"mesh-launch 2\nboot x\n"[..], b"mesh-launch 1\nboot x\nprocess 12", b"\xff"] {
        let child = sh("read line").spawn().await.unwrap();
        let process = Process::living(child.pid());
        let swept = record(folder.path(), &this_boot(), process);
        fs::write(&kept, content).unwrap();
        fs::write(&empty, "").unwrap();
        assert!(ledger.sweep(PATIENCE).await.unwrap_err().to_string().contains(kept.to_str().unwrap()));
        assert!(kept.exists() && !swept.exists() && !empty.exists() && !process.is_alive());
    }
}

#[tokio::test]
async fn a_sweep_spares_its_owners_living_trees() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path().join("new/ledger")).unwrap();
    let mut launch = sh("read line");
    launch.ledger = Some(ledger.clone());
    let child = launch.spawn().await.unwrap();
    assert_eq!(ledger.sweep(PATIENCE).await.unwrap(), 0);
    assert!(Process::living(child.pid()).is_alive() && !ledger.is_empty().unwrap());
}

#[tokio::test]
async fn what_cannot_be_recorded_is_not_launched() {
    let folder = tempfile::tempdir().unwrap();
    let mut launch = sh("");
    launch.ledger = Some(Ledger::open(folder.path()).unwrap());
    drop(folder);
    assert!(matches!(launch.spawn().await, Err(SpawnError::Ledger { .. })));
}
