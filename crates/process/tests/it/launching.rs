//! What a program starts with, and what its owner learns of it.

use std::fs;
use std::process::Command;
use std::time::Duration;

use mesh_process::{Child, Exit, Launch, Ledger, Stream};
use tokio::io::AsyncReadExt;

use crate::fixtures::*;

#[tokio::test]
async fn a_program_starts_clean_whatever_its_owner_inherited() {
    if role().is_none() {
        let test = this_test_as("untidy");
        let mut untidy = Command::new("sh");
        let script = r#"trap '' INT HUP USR1; ulimit -Sn 200; exec "$@" 3</dev/null 4</dev/null 9</dev/null"#;
        untidy.args(["-c", script, "sh"]).arg(test.get_program()).args(test.get_args()).env("TEST_ROLE", "untidy");
        assert!(passes(untidy));
        return;
    }
    mesh_process::raise_descriptor_limit();
    assert!(rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap() > 200);
    assert_eq!(output(&sh("ulimit -Sn")).await, "200\n");

    let status = output(&launch("cat", &["/proc/self/status"])).await;
    for set in ["SigBlk", "SigIgn"] {
        assert!(status.contains(&format!("{set}:\t0000000000000000")), "{status}");
    }
    // The fourth is the folder that ls is reading.
    assert_eq!(output(&launch("ls", &["/proc/self/fd"])).await, "0\n1\n2\n3\n");
    let stat = output(&launch("cat", &["/proc/self/stat"])).await;
    let stat: Vec<_> = stat.split(' ').collect();
    assert_eq!([stat[4], stat[5]], [stat[0]; 2], "it leads its own group and session");
}

#[tokio::test]
async fn arguments_environment_and_folder_arrive_exactly() {
    let mut printing = launch("printf", &["[%s]", "", "a b", "$HOME;*", "x=y\n"]);
    assert_eq!(output(&printing).await, "[][a b][$HOME;*][x=y\n]");
    printing.args.push("a\0b".into());
    assert!(printing.spawn().await.unwrap_err().to_string().contains("NUL"));

    let mut env = launch("env", &[]);
    env.env = [("KEY".into(), "s3cret".into()), ("MESH_LAUNCH".into(), "inherited".into())].into();
    let printed = output(&env).await;
    assert_eq!(printed.strip_prefix("KEY=s3cret\nMESH_LAUNCH=").unwrap().trim().len(), 32);
    assert_ne!(printed, output(&env).await);
    assert!(!format!("{env:?}").contains("s3cret"));

    let mut pwd = launch("pwd", &[]);
    pwd.cwd = Some("/usr".into());
    assert_eq!(output(&pwd).await, "/usr\n");
}

#[tokio::test]
async fn a_name_is_looked_up_on_the_launchs_own_path_and_links_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("first"), folder.path());
    fs::create_dir(&first).unwrap();
    fs::write(first.join("shop"), "not executable").unwrap();
    std::os::unix::fs::symlink(executable(second, "real", "#!/bin/sh\necho $0"), second.join("shop")).unwrap();
    let mut shop = launch("shop", &[]);
    shop.env.insert("PATH".into(), std::env::join_paths([&first, second]).unwrap());
    assert_eq!(shop.resolve().unwrap(), second.join("shop"));
    assert_eq!(output(&shop).await.trim(), second.join("shop").to_str().unwrap());
}

#[tokio::test]
async fn streams_lead_to_files() {
    let folder = tempfile::tempdir().unwrap();
    let [input, log] = ["input", "log"].map(|name| folder.path().join(name));
    fs::write(&input, "out\n").unwrap();
    fs::write(&log, "an older, longer log\n").unwrap();
    let mut launch = sh("cat; echo err >&2");
    let (file, append) = (Stream::File(log.clone()), Stream::Append(log.clone()));
    for (streams, expected) in [
        ((Stream::File(input), file.clone(), file), "out\nerr\n"),
        ((Stream::Null, Stream::Null, append), "out\nerr\nerr\n"),
    ] {
        (launch.stdin, launch.stdout, launch.stderr) = streams;
        assert!(soon(launch.spawn().await.unwrap().wait()).await.success());
        assert_eq!(fs::read_to_string(&log).unwrap(), expected);
    }
}

#[tokio::test]
async fn the_keeper_holds_none_of_the_programs_pipes() {
    let mut child = sh("exec >&-; read line").spawn().await.unwrap();
    assert_eq!(soon(child.stdout.take().unwrap().read(&mut [0])).await.unwrap(), 0);
    Process::living(child.pid());
}

#[tokio::test]
async fn a_run_drains_both_outputs_and_keeps_their_ends() {
    let flood = sh("head -c 6000000 /dev/zero >&2; echo end >&2; head -c 300000 /dev/zero; exit 2");
    let captured = flood.run(PATIENCE).await.unwrap();
    assert_eq!((captured.exit, captured.stdout.len(), captured.stderr.len()), (Some(Exit::Code(2)), 300_000, 4 << 20));
    assert!(captured.stderr.ends_with(b"end\n"));
}

#[tokio::test]
async fn a_run_is_killed_at_its_timeout_even_while_it_floods() {
    for script in ["sleep 300", "yes"] {
        assert_eq!(soon(sh(script).run(Duration::from_millis(100))).await.unwrap().exit, None);
    }
}

#[tokio::test]
async fn death_by_a_signal_has_a_name_and_a_number() {
    for (script, name, code) in
        [("exit 3", "3", 3), ("kill -KILL $$", "SIGKILL", 137), ("kill -PIPE $$", "SIGPIPE", 141)]
    {
        let exit = sh(script).run(PATIENCE).await.unwrap().exit.unwrap();
        assert_eq!((exit.to_string().as_str(), exit.code(), exit.success()), (name, code, false));
    }
}

#[tokio::test]
async fn usage_covers_the_whole_tree() {
    let idle = sh("setsid dd if=/dev/zero bs=32M count=1 | sleep 300").spawn().await.unwrap();
    eventually("idle and large", || idle.usage().memory > 32 << 20 && !idle.usage().running).await;
    let busy = sh("(setsid yes >/dev/null &); read line").spawn().await.unwrap();
    eventually("running", || (0..20).all(|_| busy.usage().running)).await;
    idle.kill();
    soon(idle.gone()).await;
    assert_eq!(idle.usage().memory, 0);
}

#[tokio::test]
async fn an_idle_keeper_is_small_and_never_wakes() {
    let child = sh("read line").spawn().await.unwrap();
    let keeper = Process::living(child.pid()).parent();
    eventually("asleep", || keeper.state() == Some('S')).await;
    let field = |name: &str| -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", keeper.pid)).unwrap();
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let switches = field("\nvoluntary_ctxt_switches:");
    output(&sh("sleep 0.3")).await;
    assert_eq!(field("\nvoluntary_ctxt_switches:"), switches);
    assert!(field("RssAnon:") < 300);
}

/// Checked by the compiler.
#[allow(dead_code)]
fn handles_and_futures_can_cross_threads(launch: &Launch, child: &Child, ledger: &Ledger, ready: &regex_lite::Regex) {
    fn shareable(_: impl Send + Sync) {}
    shareable((launch, child, ledger, launch.spawn(), launch.run(PATIENCE), child.wait(), child.gone()));
    shareable((launch.start_until_ready(ready, PATIENCE), ledger.sweep(PATIENCE)));
}
