//! How a program ended.

use std::fmt;

/// How a program ended. It displays as `3` or `SIGKILL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
    /// It was killed because its tree held more than this many bytes.
    OverMemory(u64),
    /// It was killed because its tree had more than this many processes.
    OverProcesses(u64),
    /// Its keeper was killed, which kills it too.
    KeeperLost,
}

impl Exit {
    pub(crate) fn from_wait_status(status: i32) -> Exit {
        if libc::WIFEXITED(status) {
            Exit::Code(libc::WEXITSTATUS(status))
        } else {
            Exit::Signal(libc::WTERMSIG(status))
        }
    }

    /// The exit code, or 128 + n for signal n.
    pub fn code(&self) -> i32 {
        match *self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
            Exit::OverMemory(_) | Exit::OverProcesses(_) | Exit::KeeperLost => 128 + libc::SIGKILL,
        }
    }

    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        *self == Exit::Code(0)
    }
}

/// Signals 1 to 31, as x86_64 and aarch64 number them.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Exit::Code(code) => write!(out, "{code}"),
            Exit::Signal(signal @ 1..=31) => write!(out, "SIG{}", SIGNALS[signal as usize - 1]),
            Exit::Signal(signal) => write!(out, "signal {signal}"),
            Exit::OverMemory(limit) => {
                let units = [(30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "B")];
                let (shift, unit) = units.into_iter().find(|(shift, _)| limit >> shift > 0).unwrap_or(units[3]);
                let amount = (limit as f64 / f64::from(1 << shift) * 10.0).round() / 10.0;
                write!(out, "SIGKILL, over its memory limit of {amount} {unit}")
            }
            Exit::OverProcesses(limit) => write!(out, "SIGKILL, over its limit of {limit} processes"),
            Exit::KeeperLost => write!(out, "SIGKILL, its keeper was killed"),
        }
    }
}
