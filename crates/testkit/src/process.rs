//! Processes as /proc shows them, without the product's help.

use crate::eventually;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use std::fs;

/// A process that this test started, directly or not. A later process with the same pid is never taken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pid: u32,
    started: u64,
}

struct Stat {
    state: char,
    parent: u32,
    started: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    Some(Stat { state: fields[0].chars().next()?, parent: fields[1].parse().ok()?, started: fields[19].parse().ok()? })
}

pub(crate) fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

impl Process {
    /// `None` unless the process is there and descends from this one.
    pub(crate) fn ours(pid: u32) -> Option<Self> {
        let first = stat(pid)?;
        let mut ancestors = std::iter::successors(Some(first.parent), |&pid| Some(stat(pid)?.parent));
        (pid > 1 && ancestors.any(|pid| pid == std::process::id())).then_some(Self { pid, started: first.started })
    }

    /// For a process that the caller has shown to be the test's in another way.
    pub(crate) fn detached(pid: u32) -> Option<Self> {
        Some(Self { pid, started: stat(pid)?.started })
    }

    /// Proves that the process lives and descends from the test. `pid` is a number or a JSON number.
    #[track_caller]
    pub fn living(pid: impl ToString) -> Self {
        let pid = pid.to_string();
        let process = pid.parse().ok().and_then(Self::ours).filter(|process| process.is_alive());
        process.unwrap_or_else(|| panic!("{pid} is no living descendant of the test"))
    }

    /// Its id.
    pub fn pid(self) -> u32 {
        self.pid
    }

    /// Its letter in `ps`; `None` once it has been reaped.
    pub fn state(self) -> Option<char> {
        stat(self.pid).filter(|stat| stat.started == self.started).map(|stat| stat.state)
    }

    /// True of a zombie too.
    pub fn exists(self) -> bool {
        self.state().is_some()
    }

    /// False of a zombie.
    pub fn is_alive(self) -> bool {
        self.state().is_some_and(|state| !"ZX".contains(state))
    }

    /// Of a bundle, its keeper.
    pub fn parent(self) -> Self {
        Self::living(stat(self.pid).expect("it has gone").parent)
    }

    /// Everything below it now, parents first.
    pub fn descendants(self) -> Vec<Self> {
        let all: Vec<_> = all_pids().filter_map(|pid| Some((pid, stat(pid)?))).collect();
        let mut found = Vec::from_iter(self.exists().then_some(self));
        let mut next = 0;
        while let Some(&Self { pid: parent, .. }) = found.get(next) {
            let children = all.iter().filter(|(_, stat)| stat.parent == parent);
            found.extend(children.map(|(pid, stat)| Self { pid: *pid, started: stat.started }));
            next += 1;
        }
        found.into_iter().skip(1).collect()
    }

    /// Does nothing if it has gone.
    pub fn signal(self, signal: Signal) {
        let pidfd = pidfd_open(Pid::from_raw(self.pid as i32).unwrap(), PidfdFlags::empty());
        if let Some(pidfd) = pidfd.ok().filter(|_| self.exists()) {
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }

    /// Sends SIGSTOP, and waits until it has taken effect.
    pub async fn freeze(self) {
        self.signal(Signal::STOP);
        eventually("a process has stopped", async || self.state() == Some('T')).await;
    }

    /// Sends SIGCONT.
    pub fn thaw(self) {
        self.signal(Signal::CONT);
    }

    /// Waits until it is dead, reaped or not.
    pub async fn ended(self) {
        eventually(&format!("process {} has ended", self.pid), async || !self.is_alive()).await;
    }
}
