//! Reads processes from `/proc`: who they are, whose children, and what they use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

pub(crate) const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// One process of this boot: a pid can be used again, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) pid: u32,
    pub(crate) started: u64,
}

/// The fields of `/proc/PID/stat` that matter here.
#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub(crate) identity: Identity,
    pub(crate) parent: u32,
    state: char,
    threads: u64,
    resident_pages: u64,
}

impl Stat {
    pub(crate) fn of(pid: u32) -> Option<Stat> {
        Stat::read(pid, &format!("/proc/{pid}/stat")).ok().flatten()
    }

    pub(crate) fn read(pid: u32, path: &str) -> io::Result<Option<Stat>> {
        let mut buffer = [0; 1024];
        let length = File::open(path)?.read(&mut buffer)?;
        Ok(Stat::parse(pid, &buffer[..length]))
    }

    fn parse(pid: u32, text: &[u8]) -> Option<Stat> {
        // The name before the last parenthesis can hold any bytes.
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().take(22).collect();
        Some(Stat {
            identity: Identity { pid, started: fields.get(19)?.parse().ok()? },
            parent: fields[1].parse().ok()?,
            state: fields[0].chars().next()?,
            threads: fields[17].parse().ok()?,
            resident_pages: fields.get(21)?.parse().ok()?,
        })
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    /// A process whose first thread has exited shows as a zombie while its others run on.
    pub(crate) fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    fn is_running(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }
}

/// The entries of a folder whose names are numbers.
pub(crate) fn numbers_in(folder: &str) -> io::Result<Vec<u32>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// What a tree is using at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The sum of its processes' resident memory, in bytes.
    pub memory: u64,
    /// Whether some thread is on a CPU, waiting for one, or waiting for a disk.
    pub running: bool,
}

pub(crate) fn usage_below(keeper: u32) -> Usage {
    static LISTS_CHILDREN: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    let everyone = (!*LISTS_CHILDREN).then(|| numbers_in("/proc").unwrap_or_default());
    let everyone: Option<Vec<Stat>> = everyone.map(|pids| pids.into_iter().filter_map(Stat::of).collect());
    let children = |pid: u32, threads: &[u32]| -> Vec<Stat> {
        if let Some(everyone) = &everyone {
            return everyone.iter().filter(|stat| stat.parent == pid).copied().collect();
        }
        let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
        let lists: String = threads.iter().map(list).collect();
        lists.split_ascii_whitespace().filter_map(|child| Stat::of(child.parse().ok()?)).collect()
    };

    let mut usage = Usage::default();
    let mut unvisited = children(keeper, &[keeper]);
    while let Some(process) = unvisited.pop() {
        let pid = process.identity.pid;
        let threads = match process.threads {
            ..=1 => vec![pid],
            _ => numbers_in(&format!("/proc/{pid}/task")).unwrap_or_default(),
        };
        let runs = |&thread: &u32| {
            let stat = Stat::read(thread, &format!("/proc/{pid}/task/{thread}/stat"));
            stat.is_ok_and(|stat| stat.is_some_and(|stat| stat.is_running()))
        };
        usage.memory += process.resident_pages * rustix::param::page_size() as u64;
        usage.running = usage.running || process.is_running() || threads.iter().filter(|&&id| id != pid).any(runs);
        unvisited.extend(children(pid, &threads));
    }
    usage
}
