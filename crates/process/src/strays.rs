//! Finds and ends trees that have no keeper, by the marks that their processes inherit.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::procfs::{self, Identity, Stat};

/// How often one search lists `/proc` again for newcomers, which on a busy machine never stop coming.
const MAX_LISTINGS: usize = 64;
/// How long to try to kill what a lost keeper left.
const LOST_TIMEOUT: Duration = Duration::from_secs(5);

/// A launch's random name, which its tree carries in two places.
///
/// One is the variable `MESH_LAUNCH`. As `env -i` and programs that set their title lose that, the other is
/// the soft limit on file locks, which Linux passes on and shows but has not enforced since 2.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(u128);

impl Mark {
    pub(crate) const VARIABLE: &str = "MESH_LAUNCH";

    pub(crate) fn random() -> io::Result<Mark> {
        let mut bytes = [0; 16];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(Mark(u128::from_ne_bytes(bytes)))
    }

    pub(crate) fn parse(text: &str) -> Option<Mark> {
        u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32).map(Mark)
    }

    pub(crate) fn as_variable(self) -> String {
        format!("{}={self}", Mark::VARIABLE)
    }

    /// Too large to limit anything, or to have been chosen by anyone else.
    pub(crate) fn as_limit(self) -> u64 {
        (self.0 as u64) >> 2 | 1 << 62
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

/// What is known of a tree.
pub(crate) struct Trace {
    pub(crate) mark: Mark,
    pub(crate) known: Vec<Identity>,
}

/// Kills every process of these trees, and says how many there were.
pub(crate) async fn end(traces: Vec<Trace>, timeout: Duration) -> io::Result<usize> {
    spawn_blocking(move || Hunt::new(traces).run(timeout)).await?
}

/// Kills what a lost keeper left. A search reads every process, so keepers that are lost together share one.
pub(crate) async fn end_lost(trace: Trace) -> Result<(), String> {
    type Waiter = oneshot::Sender<Result<(), String>>;
    static WAITING: parking_lot::Mutex<Vec<(Trace, Waiter)>> = parking_lot::Mutex::new(Vec::new());
    static SEARCHING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    let (waiter, mut outcome) = oneshot::channel();
    WAITING.lock().push((trace, waiter));
    let outcome = tokio::select! {
        biased;
        outcome = &mut outcome => outcome,
        turn = SEARCHING.lock() => {
            let (traces, waiters): (_, Vec<_>) = WAITING.lock().drain(..).unzip();
            spawn_blocking(move || {
                let _turn = turn;
                let outcome = Hunt::new(traces).run(LOST_TIMEOUT).map(drop).map_err(|error| error.to_string());
                waiters.into_iter().for_each(|waiter| drop(waiter.send(outcome.clone())));
            });
            outcome.await
        }
    };
    outcome.unwrap_or_else(|_| Err("the runtime is shutting down".into()))
}

struct Hunt {
    variables: HashSet<Vec<u8>>,
    limits: HashSet<u64>,
    members: HashSet<Identity>,
    /// Processes found to carry no mark, which saves reading them again.
    strangers: HashSet<Identity>,
}

impl Hunt {
    fn new(traces: Vec<Trace>) -> Hunt {
        Hunt {
            variables: traces.iter().map(|trace| trace.mark.as_variable().into_bytes()).collect(),
            limits: traces.iter().map(|trace| trace.mark.as_limit()).collect(),
            members: traces.into_iter().flat_map(|trace| trace.known).collect(),
            strangers: HashSet::new(),
        }
    }

    fn run(&mut self, timeout: Duration) -> io::Result<usize> {
        let began = Instant::now();
        let mut ended = HashSet::new();
        loop {
            let late = !ended.is_empty() && began.elapsed() > timeout;
            let mut frozen = Vec::new();
            let searched = self.freeze(&mut frozen);
            frozen.iter().for_each(|&process| signal(process, Signal::KILL));
            searched?;
            match frozen.first() {
                None => return Ok(ended.len()),
                Some(process) if late => {
                    let survivor = format!("process {} outlived SIGKILL by {timeout:?}", process.pid);
                    return Err(io::Error::new(io::ErrorKind::TimedOut, survivor));
                }
                Some(_) => ended.extend(frozen),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Stops each living member as it is found, so that its children stay its children until they are found too.
    fn freeze(&mut self, frozen: &mut Vec<Identity>) -> io::Result<()> {
        let mut seen = HashSet::from([1, std::process::id()]);
        let mut parents = HashSet::new();
        let mut undecided = Vec::new();
        for _ in 0..MAX_LISTINGS {
            let before = seen.len();
            // Newest first, to catch one that keeps forking and exiting.
            for pid in procfs::numbers_in("/proc")?.into_iter().rev().filter(|&pid| seen.insert(pid)) {
                let Some(stat) = visible(Stat::read(pid, &format!("/proc/{pid}/stat")))?.flatten() else { continue };
                if stat.is_dead() {
                    continue;
                }
                if self.members.contains(&stat.identity) || self.is_marked(stat.identity)? {
                    self.catch(stat.identity, frozen, &mut parents);
                } else {
                    undecided.push(stat);
                }
            }
            while let Some(at) = undecided.iter().position(|stat| parents.contains(&stat.parent)) {
                let child = undecided.swap_remove(at).identity;
                // Read again, in case the parent's number was another's when the child was first read.
                if Stat::of(child.pid).is_some_and(|now| now.identity == child && parents.contains(&now.parent)) {
                    self.catch(child, frozen, &mut parents);
                }
            }
            if seen.len() == before {
                break;
            }
        }
        Ok(())
    }

    fn catch(&mut self, process: Identity, frozen: &mut Vec<Identity>, parents: &mut HashSet<u32>) {
        signal(process, Signal::STOP);
        self.members.insert(process);
        parents.insert(process.pid);
        frozen.push(process);
    }

    fn is_marked(&mut self, process: Identity) -> io::Result<bool> {
        if self.strangers.contains(&process) {
            return Ok(false);
        }
        let read = |file| visible(fs::read(format!("/proc/{}/{file}", process.pid))).map(Option::unwrap_or_default);
        let limits = read("limits")?;
        let limits = String::from_utf8_lossy(&limits);
        let locks =
            limits.split_once("Max file locks").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        let marked = locks.is_some_and(|locks| self.limits.contains(&locks))
            || read("environ")?.split(|&byte| byte == 0).any(|variable| self.variables.contains(variable));
        if !marked {
            self.strangers.insert(process);
        }
        Ok(marked)
    }
}

/// A process may be gone or another user's, but a search that is out of descriptors must not pass for an empty one.
fn visible<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => Err(error),
        read => Ok(read.ok()),
    }
}

/// The identity is checked after the pidfd is opened, so the signal reaches that process or none.
fn signal(process: Identity, signal: Signal) {
    let pid = i32::try_from(process.pid).ok().and_then(Pid::from_raw);
    if let Some(pidfd) = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
        && Stat::of(process.pid).is_some_and(|now| now.identity == process)
    {
        let _ = pidfd_send_signal(pidfd, signal);
    }
}
