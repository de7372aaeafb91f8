//! Launches, files and a view of processes that does not rely on the library.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use mesh_process::{Child, Launch, Stream};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::AsyncReadExt;

/// Longer than anything takes on a loaded machine, and shorter than the tests' `sleep 300`.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn launch(program: impl AsRef<Path>, args: &[&str]) -> Launch {
    let mut launch = Launch::new(program.as_ref());
    launch.args = args.iter().map(Into::into).collect();
    (launch.stdin, launch.stdout) = (Stream::Pipe, Stream::Pipe);
    launch
}

pub(crate) fn sh(script: &str) -> Launch {
    launch("sh", &["-c", script])
}

/// The standard output of a launch that must succeed.
pub(crate) async fn output(launch: &Launch) -> String {
    let captured = launch.run(PATIENCE).await.unwrap();
    assert!(captured.exit.unwrap().success(), "{launch:?}: {}", String::from_utf8_lossy(&captured.stderr));
    String::from_utf8(captured.stdout).unwrap()
}

pub(crate) async fn next_line(child: &mut Child) -> String {
    let mut line = String::new();
    loop {
        match soon(child.stdout.as_mut().unwrap().read_u8()).await.unwrap() {
            b'\n' => return line,
            byte => line.push(byte.into()),
        }
    }
}

/// Written by another process: were it open here, a neighbouring test's new child could keep it busy.
pub(crate) fn executable(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let (draft, path) = (folder.join("draft"), folder.join(name));
    fs::write(&draft, content).unwrap();
    assert!(Command::new("cp").args([&draft, &path]).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub(crate) async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "never: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A command that runs the calling test alone in a new process, where `role()` is `role`.
pub(crate) fn this_test_as(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env("TEST_ROLE", role);
    command
}

pub(crate) fn role() -> Option<String> {
    std::env::var("TEST_ROLE").ok()
}

/// For a test that changes its whole process: runs it in a new one and returns true, or returns false there.
pub(crate) fn ran_alone() -> bool {
    role().is_none() && passes(this_test_as("alone"))
}

pub(crate) fn passes(mut test: Command) -> bool {
    let result = test.output().unwrap();
    let said = String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned();
    assert!(result.status.success() && said.contains("1 passed"), "{said}");
    true
}

/// A process that a test started, directly or not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) started: u64,
}

fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

impl Process {
    pub(crate) fn living(pid: u32) -> Process {
        let process = Process { pid, started: stat(pid).expect("it is not alive")[19].parse().unwrap() };
        assert!(process.is_alive(), "{process:?} is a zombie");
        process
    }

    pub(crate) fn parent(self) -> Process {
        Process::living(stat(self.pid).unwrap()[1].parse().unwrap())
    }

    /// `None` once it has been reaped.
    pub(crate) fn state(self) -> Option<char> {
        stat(self.pid).filter(|stat| stat[19] == self.started.to_string())?[0].chars().next()
    }

    pub(crate) fn is_alive(self) -> bool {
        self.state().is_some_and(|state| !"ZX".contains(state))
    }

    pub(crate) fn signal(self, signal: Signal) {
        assert!(self.pid > 1);
        let pidfd = pidfd_open(Pid::from_raw(self.pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
        assert!(self.is_alive());
        pidfd_send_signal(pidfd, signal).unwrap();
    }

    pub(crate) async fn freeze(self) {
        self.signal(Signal::STOP);
        eventually("stopped", || self.state() == Some('T')).await;
    }
}
