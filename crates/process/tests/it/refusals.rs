//! Each way that a launch can fail has its own message.

use std::fs;

use mesh_process::{Launch, Ledger, SpawnError, Stream};

use crate::fixtures::*;

async fn assert_refused(launch: &Launch, expected: &str) {
    let message = launch.spawn().await.unwrap_err().to_string();
    assert!(message.contains(expected) && !message.contains(char::is_control), "{message}");
    assert_eq!(launch.resolve().unwrap_err().to_string(), message);
}

#[tokio::test]
async fn a_file_that_linux_would_not_run_is_refused_by_name_and_cause() {
    let folder = tempfile::tempdir().unwrap();
    let native = fs::read("/bin/true").unwrap();
    let mut foreign = native.clone();
    foreign[18..20].copy_from_slice(&0x7777u16.to_le_bytes());
    let mut unloadable = native.clone();
    let loader = native.windows(4).position(|window| window == b"/ld-").unwrap();
    unloadable[loader + 1] = b'x';

    let cases: [(&[u8], &str); 13] = [
        (b"#!/absent/python3\n", r#"needs the interpreter "/absent/python3", which is missing"#),
        (b"#! /usr/bin/env python9\n", r#"needs the interpreter "python9", which is missing"#),
        (b"#!/usr/bin/env -S python9 -u\n", r#"needs the interpreter "python9", which is missing"#),
        (b"#!/etc/passwd\n", r#"needs the interpreter "/etc/passwd", which is not executable"#),
        (b"#!/usr/bin/env sh -e\n", "gives env several words"),
        (b"#!/bin/sh\r\necho\r\n", "has a CRLF"),
        (b"#!/usr/bin/env sh\r\n", "has a CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "has a byte order mark"),
        (b"echo hello\n", "has no #! line"),
        (b"", "has no #! line"),
        (b"\xcf\xfa\xed\xfe", "is built for the wrong architecture, macOS"),
        (&foreign, "is built for the wrong architecture, ELF machine 30583"),
        (&unloadable, "needs the loader"),
    ];
    for (content, expected) in cases {
        let path = executable(folder.path(), "run", content);
        assert_refused(&launch(&path, &[]), &format!("{} {expected}", path.display())).await;
    }
}

#[tokio::test]
async fn unusual_first_lines_that_work_are_not_refused() {
    let folder = tempfile::tempdir().unwrap();
    for line in ["#! /bin/sh -e ", "#!/usr/bin/env sh ", "#!/usr/bin/env -S A=1 sh -e", "#!/usr/bin/env /bin/sh"] {
        let path = executable(folder.path(), "run", format!("{line}\necho ran"));
        assert_eq!(output(&launch(path, &[])).await, "ran\n");
    }
}

#[tokio::test]
async fn a_wrong_path_folder_user_or_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    assert_refused(&launch(&path, &[]), "/run: no such file").await;
    fs::write(&path, "#!/bin/sh\n").unwrap();
    assert_refused(&launch(&path, &[]), "/run is not executable (chmod +x it)").await;
    assert_refused(&launch(folder.path(), &[]), "is a directory").await;
    assert_refused(&launch("python9", &[]), "python9 was not found on PATH").await;
    assert_refused(&launch("sh run.sh", &[]), "give its arguments separately").await;

    let changed = |change: &dyn Fn(&mut Launch)| {
        let mut launch = sh("");
        change(&mut launch);
        launch
    };
    assert_refused(&changed(&|it| it.cwd = Some("/absent".into())), "(cwd) /absent does not exist").await;
    assert_refused(&changed(&|it| it.cwd = Some(path.clone())), "Not a directory").await;
    assert_refused(&changed(&|it| it.confinement.user = Some("absent".into())), r#"no user "absent""#).await;
    assert_refused(&changed(&|it| it.confinement.open_files = Some(1 << 40)), "the hard limit is").await;
    let no_log = changed(&|it| it.stdout = Stream::File("/absent/log".into()));
    assert!(no_log.spawn().await.unwrap_err().to_string().starts_with("cannot open /absent/log"));
}

#[tokio::test]
async fn a_file_still_being_written_is_busy_and_leaves_no_ledger_entry() {
    let folder = tempfile::tempdir().unwrap();
    let path = executable(folder.path(), "run", fs::read("/bin/true").unwrap());
    let _writer = fs::File::options().append(true).open(&path).unwrap();
    let mut launch = launch(path, &[]);
    launch.ledger = Some(Ledger::open(folder.path()).unwrap());
    assert!(matches!(launch.spawn().await, Err(SpawnError::Busy { .. })));
    assert!(launch.ledger.unwrap().is_empty().unwrap());
}
