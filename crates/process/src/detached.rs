//! A daemon that outlives whoever started it, and is found, waited for and stopped by other processes.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, setsid};
use tokio::io::{Interest, unix::AsyncFd};

use crate::procfs::{BOOT_ID, Stat, numbers_in};

/// How often a process is looked at if no descriptor is left to wait with.
const POLL: Duration = Duration::from_millis(100);

/// Begins a new session, and keeps the descriptors that this process has inherited from its children. A child then
/// gets no signal that was meant for our parent's terminal or process group, and holds none of its pipes open.
#[allow(unsafe_code, reason = "no safe call takes a descriptor by its number")]
pub fn detach() -> io::Result<()> {
    setsid()?;
    for descriptor in numbers_in("/proc/self/fd")?.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: this only sets a flag, and fails without harm if the descriptor has been closed.
        unsafe { libc::fcntl(descriptor as i32, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// The pids of this process's parent, of that one's parent, and so on.
pub fn ancestors() -> impl Iterator<Item = u32> {
    let parent_of = |pid: &u32| Some(Stat::of(*pid)?.parent);
    std::iter::successors(parent_of(&std::process::id()), parent_of)
}

/// A process that is not our child. Its pid may be used again, but this never stands for another process.
#[derive(Debug)]
pub struct Daemon {
    pid: u32,
    pidfd: OwnedFd,
    /// With the runtime of whoever waits first.
    registered: OnceLock<Option<AsyncFd<OwnedFd>>>,
}

impl Daemon {
    /// What tells this process from any other that has had or will have its pid, also across reboots.
    pub fn own_birth() -> Option<String> {
        birth(std::process::id())
    }

    /// The living process with this pid and [birth](Self::own_birth).
    pub fn find(pid: u32, born: &str) -> Option<Self> {
        // The birth is checked after the pidfd is opened, so the pidfd is that process's.
        let pidfd = pidfd_open(Pid::from_raw(i32::try_from(pid).ok()?)?, PidfdFlags::empty()).ok()?;
        let daemon = Self { pid, pidfd, registered: OnceLock::new() };
        (birth(pid)? == born && daemon.is_running()).then_some(daemon)
    }

    /// Its pid.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// False from its exit on, whether or not it has been reaped.
    pub fn is_running(&self) -> bool {
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default())) != Ok(1)
    }

    /// Sends it SIGTERM.
    pub fn terminate(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.pidfd, Signal::TERM)?)
    }

    /// Sends it SIGKILL.
    pub fn kill(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.pidfd, Signal::KILL)?)
    }

    /// Waits for its end.
    pub async fn ended(&self) {
        while self.is_running() {
            match self.registered.get_or_init(|| register(&self.pidfd).ok()) {
                Some(pidfd) => drop(pidfd.readable().await),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

#[allow(unsafe_code, reason = "tokio cannot check that a descriptor stays open")]
fn register(pidfd: &OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns its copy of the descriptor, which nothing else can close or replace.
    Ok(unsafe { AsyncFd::register_with_interest(pidfd.try_clone()?, Interest::READABLE) }?)
}

fn birth(pid: u32) -> Option<String> {
    let boot = fs::read_to_string(BOOT_ID).ok()?;
    Some(format!("{} {}", boot.trim(), Stat::of(pid)?.identity.started))
}
