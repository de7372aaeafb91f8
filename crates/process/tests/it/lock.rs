//! One living holder at a time.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use mesh_process::{Lock, LockError};

use crate::fixtures::*;

#[test]
fn a_holder_is_named_until_it_is_killed_though_its_child_lives_on() {
    if let Some(path) = role() {
        let _lock = Lock::take(path).unwrap();
        Command::new("sh").args(["-c", "echo held; read line"]).status().unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lock");
    let mut holder = this_test_as(path.to_str().unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let _keeps_its_child_alive = holder.stdin.take();
    assert!(BufReader::new(holder.stdout.take().unwrap()).lines().any(|line| line.unwrap().ends_with("held")));
    assert!(matches!(Lock::take(&path), Err(LockError::Held { pid }) if pid == holder.id()));
    holder.kill().unwrap();
    holder.wait().unwrap();
    Lock::take(&path).unwrap();
}

#[test]
fn a_lock_excludes_its_own_process_until_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lock");
    let lock = Lock::take(&path).unwrap();
    assert!(matches!(Lock::take(&path), Err(LockError::Held { pid }) if pid == std::process::id()));
    drop(lock);
    Lock::take(&path).unwrap();
}
