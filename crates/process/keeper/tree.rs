//! Walks the keeper's descendants, to signal or to measure them.
//!
//! A process is held by its open `/proc` folder, and checked through it to be its parent's child,
//! so a signal never reaches one that merely took over a number.

use core::ops::ControlFlow::{self, Break, Continue};

use crate::sys::{self, Fd, SIGCONT, SIGKILL, SIGSTOP, SIGTERM, call};
use crate::wire::{Plan, UNSET, report};

/// Bounds the stack and the descriptors. Deeper processes come within reach as their ancestors die.
const MAX_DEPTH: usize = 256;
/// Nothing is reaped during a walk. One that meets this many of the keeper's own dead is being outrun, and
/// ends before they fill the machine's table of processes.
const MAX_UNREAPED: usize = 256;

/// Sends SIGTERM to all. They are frozen meanwhile, so that none is missed by forking or by being orphaned.
pub fn terminate() {
    signal_all(Some(SIGSTOP), None);
    signal_all(None, Some(SIGTERM));
    signal_all(None, Some(SIGCONT));
}

/// One round of freezing on the way down and killing on the way up.
pub fn kill() {
    signal_all(Some(SIGSTOP), Some(SIGKILL));
    kill_children();
}

/// Quicker than a walk, so it catches a process that keeps forking and exiting, and it reaches those that a
/// `/proc` mounted with `hidepid` conceals. An unreaped child's number is safe to use as it is.
fn kill_children() {
    let Some((view, own)) = View::open() else { return };
    let parent_of = |pid| Some(Stat::of(&view.proc.open_number(pid)?)?.parent);
    let _ = view.each_candidate(&own, &mut |pid| {
        if view.lists_children || parent_of(pid) == Some(view.keeper) {
            let _ = call!(KILL, pid, SIGKILL);
        }
        Continue(())
    });
}

fn signal_all(going_down: Option<usize>, going_up: Option<usize>) {
    walk(&mut |process, way| {
        if let Some(signal) = if way == Way::Down { going_down } else { going_up } {
            let _ = call!(PIDFD_SEND_SIGNAL, process.0, signal);
        }
        Continue(())
    });
}

/// The limit that the tree is over, if any.
pub fn excess(plan: &Plan) -> Option<i32> {
    if exceeds(plan.processes, |_| 1) {
        return Some(report::OVER_PROCESSES);
    }
    // Resident sizes are cheap to read but count a shared page once per process; shares are dear but fair.
    (exceeds(plan.memory, resident) && exceeds(plan.memory, share)).then_some(report::OVER_MEMORY)
}

fn exceeds(limit: u64, measure: fn(&Fd) -> u64) -> bool {
    let mut total = 0;
    if limit != UNSET {
        walk(&mut |process, way| {
            total += if way == Way::Down { measure(process) } else { 0 };
            if total > limit { Break(()) } else { Continue(()) }
        });
    }
    total > limit
}

fn resident(process: &Fd) -> u64 {
    bytes(process.open(c"status"), b"\nVmRSS:").unwrap_or(0)
}

fn share(process: &Fd) -> u64 {
    bytes(process.open(c"smaps_rollup"), b"\nPss:").unwrap_or_else(|| resident(process))
}

#[inline(never)]
fn bytes(file: Option<Fd>, label: &[u8]) -> Option<u64> {
    let mut buffer = [0u8; 4096];
    let text = sys::read(file?.0, &mut buffer);
    let at = text.windows(label.len()).position(|window| window == label)?;
    Some(sys::number(&text[at..]) * 1024)
}

struct Stat {
    pid: u64,
    parent: u64,
    dead: bool,
}

impl Stat {
    /// `None` once the process has been reaped.
    #[inline(never)]
    fn of(process: &Fd) -> Option<Stat> {
        let mut buffer = [0u8; 512];
        let text = sys::read(process.open(c"stat")?.0, &mut buffer);
        let name_ends = text.iter().rposition(|&byte| byte == b')')?;
        let mut fields = text[name_ends..].split(|&byte| byte == b' ');
        let (state, parent, threads) = (fields.nth(1)?, fields.next()?, fields.nth(15)?);
        // A process whose first thread has exited shows as a zombie while its others run on.
        let dead = state == b"Z" && sys::number(threads) <= 1;
        Some(Stat { pid: sys::number(text), parent: sys::number(parent), dead })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Down,
    Up,
}

type Visit<'a> = &'a mut dyn FnMut(&Fd, Way) -> ControlFlow<()>;

/// Visits each living descendant before and after its own.
fn walk(visit: Visit) {
    if let Some((view, own)) = View::open() {
        let _ = view.below(&own, view.keeper, 0, visit);
    }
}

/// `/proc` as this kernel offers it.
struct View {
    proc: Fd,
    keeper: u64,
    lists_children: bool,
}

impl View {
    /// With the keeper's own folder.
    fn open() -> Option<(View, Fd)> {
        let proc = Fd::root(c"/proc")?;
        let own = proc.open(c"self")?;
        let lists_children = proc.open(c"thread-self/children").is_some();
        Some((View { proc, keeper: Stat::of(&own)?.pid, lists_children }, own))
    }

    fn below(&self, parent: &Fd, parent_pid: u64, depth: usize, visit: Visit) -> ControlFlow<()> {
        let mut unreaped = 0;
        self.each_candidate(parent, &mut |pid| {
            let Some(process) = self.proc.open_number(pid) else { return Continue(()) };
            let Some(stat) = Stat::of(&process).filter(|stat| stat.parent == parent_pid) else { return Continue(()) };
            if stat.dead {
                unreaped += usize::from(depth == 0);
                return if unreaped < MAX_UNREAPED { Continue(()) } else { Break(()) };
            }
            // If the parent has been reaped, its number may be another's by now.
            if Stat::of(parent).is_none() {
                return Continue(());
            }
            visit(&process, Way::Down)?;
            if depth < MAX_DEPTH {
                self.below(&process, pid, depth + 1, visit)?;
            }
            visit(&process, Way::Up)
        })
    }

    /// Visits the children of each of `parent`'s threads or, on a kernel that does not list them, every process.
    fn each_candidate(&self, parent: &Fd, visit: &mut dyn FnMut(u64) -> ControlFlow<()>) -> ControlFlow<()> {
        if !self.lists_children {
            return self.proc.open(c".").map_or(Continue(()), |everyone| everyone.each_number(visit));
        }
        let Some(threads) = parent.open(c"task") else { return Continue(()) };
        threads.each_number(&mut |thread| {
            let children = threads.open_number(thread).and_then(|thread| thread.open(c"children"));
            let Some(children) = children else { return Continue(()) };
            let (mut buffer, mut pid) = ([0u8; 256], 0);
            while let text @ [_, ..] = sys::read(children.0, &mut buffer) {
                for byte in text {
                    match byte {
                        b'0'..=b'9' => pid = pid * 10 + u64::from(byte - b'0'),
                        _ if pid > 1 => visit(core::mem::take(&mut pid))?,
                        _ => pid = 0,
                    }
                }
            }
            Continue(())
        })
    }
}
