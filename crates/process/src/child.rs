//! The handle on a launched tree, and the task that listens to its keeper and stands in for a lost one.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::confinement::Prepared;
use crate::ledger::Entry;
use crate::procfs::{self, Stat, Usage};
use crate::strays::{self, Mark, Trace};
use crate::wire::{order, report};
use crate::{Exit, Ledger, SpawnError, keeper, owner};

/// How long after SIGKILL was due a keeper is looked at, and how often from then on.
const OVERDUE: Duration = Duration::from_millis(400);

/// A launched program and all its descendants. Dropping it kills them.
pub struct Child {
    /// The program's input, if that is a pipe.
    pub stdin: Option<pipe::Sender>,
    /// Its output, if that is a pipe.
    pub stdout: Option<pipe::Receiver>,
    /// Its error output, if that is a pipe.
    pub stderr: Option<pipe::Receiver>,
    pid: u32,
    tree: Owned,
}

impl Child {
    pub(crate) async fn once_started(
        tree: Owned,
        stdin: Option<pipe::Sender>,
        stdout: Option<pipe::Receiver>,
        stderr: Option<pipe::Receiver>,
    ) -> Result<Child, Failure> {
        let pid = tree.0.until(|state| state.started.map(Ok).or(state.gone.then_some(Err(state.failure)))).await?;
        Ok(Child { stdin, stdout, stderr, pid, tree })
    }

    /// The program's own pid.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the program itself to exit. The rest of its tree is then ended as by [`terminate`](Self::terminate).
    pub async fn wait(&self) -> Exit {
        self.tree.0.until(|state| state.exit).await
    }

    /// Waits until the whole tree is gone and reaped, and its ledger entry removed.
    ///
    /// A process that SIGKILL does not end within 15 s is logged and left in the ledger.
    pub async fn gone(&self) {
        self.tree.0.until(|state| state.gone.then_some(())).await;
    }

    /// Begins a stop: SIGTERM to the tree after a fifth of the stop timeout, SIGKILL at its end.
    pub fn stop(&self) {
        self.tree.0.order(order::STOP);
    }

    /// Sends SIGTERM to the tree now, and SIGKILL after the stop timeout.
    pub fn terminate(&self) {
        self.tree.0.order(order::TERMINATE);
    }

    /// Sends SIGKILL to the tree now.
    pub fn kill(&self) {
        self.tree.0.order(order::KILL);
    }

    /// What the tree is using at this moment.
    pub fn usage(&self) -> Usage {
        let tree = &self.tree.0;
        if tree.state.borrow().gone { Usage::default() } else { procfs::usage_below(tree.keeper_pid) }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Child").field("pid", &self.pid).finish_non_exhaustive()
    }
}

/// Kills the tree when dropped.
pub(crate) struct Owned(Arc<Tree>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.order(order::KILL);
    }
}

/// Why a keeper launched nothing.
#[derive(Clone, Copy, Default)]
pub(crate) enum Failure {
    Step {
        step: i32,
        errno: Errno,
    },
    #[default]
    KeeperLost,
}

#[derive(Default)]
struct State {
    started: Option<u32>,
    failure: Failure,
    exit: Option<Exit>,
    gone: bool,
    harshest_order: u8,
    kill_due: Option<Instant>,
}

/// The owner's side of one keeper.
pub(crate) struct Tree {
    socket: UnixStream,
    keeper: AsyncFd<OwnedFd>,
    keeper_pid: u32,
    stop_timeout: Duration,
    memory_limit: u64,
    process_limit: u64,
    state: watch::Sender<State>,
}

impl Tree {
    /// Starts a keeper, records it, and only then tells it to launch.
    pub(crate) fn plant(
        mark: Mark,
        strings: &[CString],
        [stdin, stdout, stderr]: [Option<OwnedFd>; 3],
        Prepared { plan, ruleset, .. }: Prepared,
        ledger: Option<&Ledger>,
    ) -> Result<Owned, SpawnError> {
        let start = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let socket = UnixStream::from_std(ours)?;
            let mut descriptors = [stdin, stdout, stderr, None, None];
            descriptors[crate::wire::SOCKET as usize] = Some(theirs.into());
            descriptors[crate::wire::RULESET as usize] = ruleset;
            let mut trees = owner::TREES.lock();
            let pid = keeper::start(strings, descriptors)?;
            let tree = Arc::new(Tree {
                socket,
                keeper: hold(pid)?,
                keeper_pid: pid.as_raw_pid().unsigned_abs(),
                stop_timeout: Duration::from_millis(plan.stop_timeout_ms),
                memory_limit: plan.memory,
                process_limit: plan.processes,
                state: watch::Sender::default(),
            });
            // No order may reach the socket before the plan, so the tree is listed only after that is sent.
            let entry = ledger.map(|ledger| ledger.record(mark, tree.keeper_pid)).transpose();
            if entry.is_err() || keeper::send_plan(tree.socket.as_fd(), &plan).is_err() {
                tree.signal_keeper(Signal::KILL);
            }
            trees.insert(mark, tree.clone());
            io::Result::Ok((tree, entry))
        };
        let (tree, entry) = start().map_err(SpawnError::Keeper)?;
        let (entry, outcome) = match entry {
            Ok(entry) => (entry, Ok(Owned(tree.clone()))),
            Err(error) => (None, Err(error)),
        };
        tokio::spawn(tree.attend(mark, entry));
        outcome
    }

    pub(crate) fn order(&self, order: u8) {
        self.state.send_if_modified(|state| {
            if state.gone || order <= state.harshest_order {
                return false;
            }
            state.harshest_order = order;
            state.expect_kill_in(if order == order::KILL { Duration::ZERO } else { self.stop_timeout });
            // A keeper that cannot be told is dead, which the listening task deals with.
            let _ = rustix::net::send(&self.socket, &[order], SendFlags::NOSIGNAL);
            self.signal_keeper(Signal::CONT);
            true
        });
    }

    fn signal_keeper(&self, signal: Signal) {
        let _ = pidfd_send_signal(self.keeper.get_ref(), signal);
    }

    async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(value) = found(&changes.borrow_and_update()) {
                return value;
            }
            // Cannot fail: the sender is in `self`.
            let _ = changes.changed().await;
        }
    }

    async fn attend(self: Arc<Tree>, mark: Mark, mut entry: Option<Entry>) {
        let mut emptied = tokio::select! {
            emptied = self.listen(&mut entry) => emptied,
            never = self.kill_a_stopped_keeper() => match never {},
        };
        self.state.send_modify(|state| state.exit = state.exit.or(Some(Exit::KeeperLost)));
        let _ = self.keeper.readable().await;
        // Fails harmlessly if the reaper of orphans came first.
        let _ = waitid(WaitId::PidFd(self.keeper.get_ref().as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        if !emptied {
            let known = entry.as_ref().map(|entry| entry.processes.clone()).unwrap_or_default();
            match strays::end_lost(Trace { mark, known }).await {
                Ok(()) => emptied = true,
                Err(error) => tracing::warn!("cannot end what a lost keeper left: {error}"),
            }
            owner::reap_orphans();
        }
        if let Some(entry) = entry.filter(|_| emptied) {
            entry.remove();
        }
        owner::TREES.lock().remove(&mark);
        self.state.send_modify(|state| state.gone = true);
    }

    /// Follows the keeper's reports to their end, and says whether it saw its tree empty.
    async fn listen(&self, entry: &mut Option<Entry>) -> bool {
        let mut killed_for = None;
        while let Some([what, value]) = self.next_report().await {
            match what {
                report::STARTED => {
                    if let Some(entry) = entry {
                        entry.add(value.unsigned_abs());
                    }
                    self.state.send_modify(|state| state.started = Some(value.unsigned_abs()));
                }
                report::EXITED => self.state.send_modify(|state| {
                    state.exit = Some(killed_for.unwrap_or(Exit::from_wait_status(value)));
                    state.expect_kill_in(self.stop_timeout);
                }),
                report::OVER_MEMORY => killed_for = Some(Exit::OverMemory(self.memory_limit)),
                report::OVER_PROCESSES => killed_for = Some(Exit::OverProcesses(self.process_limit)),
                report::GONE => return true,
                step => {
                    let errno = Errno::from_raw_os_error(value);
                    self.state.send_modify(|state| state.failure = Failure::Step { step, errno });
                }
            }
        }
        false
    }

    /// A report is one small write, so it is never read in parts.
    async fn next_report(&self) -> Option<[i32; 2]> {
        let mut words = [[0; 4]; 2];
        loop {
            self.socket.readable().await.ok()?;
            match self.socket.try_read(words.as_flattened_mut()) {
                Ok(8) => return Some(words.map(i32::from_ne_bytes)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(_) | Err(_) => return None,
            }
        }
    }

    /// A keeper that is merely slow is left to finish: it does the job better than a search for strays.
    async fn kill_a_stopped_keeper(&self) -> std::convert::Infallible {
        loop {
            let due = self.until(|state| state.kill_due).await;
            tokio::select! {
                () = self.until(|state| (state.kill_due != Some(due)).then_some(())) => continue,
                () = tokio::time::sleep_until(due.max(Instant::now()) + OVERDUE) => {}
            }
            if Stat::of(self.keeper_pid).is_some_and(|keeper| keeper.is_stopped()) {
                self.signal_keeper(Signal::KILL);
            }
        }
    }
}

impl State {
    fn expect_kill_in(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        self.kill_due = Some(self.kill_due.map_or(due, |earlier| earlier.min(due)));
    }
}

/// A pidfd for a keeper that has just been started. Failing that, the keeper, which has launched nothing, is ended.
#[allow(unsafe_code)]
fn hold(keeper: Pid) -> io::Result<AsyncFd<OwnedFd>> {
    let pidfd = pidfd_open(keeper, PidfdFlags::empty()).map_err(io::Error::from);
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    let register = |pidfd| Ok(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?);
    pidfd.and_then(register).inspect_err(|_| {
        let _ = rustix::process::kill_process(keeper, Signal::KILL);
        let _ = waitid(WaitId::Pid(keeper), WaitIdOptions::EXITED);
    })
}

/// Takes what is in a pipe now, without waiting: all that an exited program wrote, though a descendant may keep the
/// pipe open. It asks the kernel, since the runtime may not yet know that the pipe is readable.
pub fn unread(pipe: &tokio::net::unix::pipe::Receiver) -> Vec<u8> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize];
    let count = rustix::io::read(pipe, &mut bytes[..]).unwrap_or(0);
    bytes.truncate(count);
    bytes
}
