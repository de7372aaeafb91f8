//! Walks the keeper's descendants, to signal or to measure them.
//!
//! A process is held by its open `/proc` folder, and checked through it to be its parent's child,
//! so a signal never reaches one that merely took over a number.

use crate::sys::{self, Fd, SIGCONT, SIGKILL, SIGSTOP, SIGTERM, call};
use crate::wire::{Plan, UNSET, report};

/// Bounds the stack and the descriptors. Deeper processes come within reach as their ancestors die.
const MAX_DEPTH: usize = 256;

/// Sends SIGTERM to all. They are frozen meanwhile, so that none is missed by forking or by being orphaned.
pub fn terminate() {
    walk(&mut |process| signal(process, SIGSTOP), &mut |_| {});
    walk(&mut |_| {}, &mut |process| signal(process, SIGTERM));
    walk(&mut |_| {}, &mut |process| signal(process, SIGCONT));
}

/// One round of freezing on the way down and killing on the way up.
pub fn kill() {
    walk(&mut |process| signal(process, SIGSTOP), &mut |process| signal(process, SIGKILL));
    kill_children();
}

/// Quicker than a walk, so it catches a process that keeps forking and exiting, and it reaches those that a
/// `/proc` mounted with `hidepid` conceals. An unreaped child's number is safe to use as it is.
fn kill_children() -> Option<()> {
    let (proc, own, keeper, lists_children) = find_self()?;
    let parent_of = |pid| Some(ids(&proc.open_number(pid)?)?.1);
    each_candidate(&own, lists_children, &mut |pid| {
        if lists_children || parent_of(pid) == Some(keeper) {
            let _ = call!(KILL, pid, SIGKILL);
        }
    });
    Some(())
}

/// The limit that the tree is over, if any.
pub fn excess(plan: &Plan) -> Option<i32> {
    if plan.processes != UNSET && sum(|_| 1) > plan.processes {
        return Some(report::OVER_PROCESSES);
    }
    // Resident sizes are cheap to read but count a shared page once per process; shares are dear but fair.
    let over = plan.memory != UNSET && sum(resident) > plan.memory && sum(share) > plan.memory;
    over.then_some(report::OVER_MEMORY)
}

fn sum(measure: fn(&Fd) -> u64) -> u64 {
    let mut total = 0;
    walk(&mut |process| total += measure(process), &mut |_| {});
    total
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

fn signal(process: &Fd, signal: usize) {
    let _ = call!(PIDFD_SEND_SIGNAL, process.0, signal);
}

/// The process's own pid and its parent's, unless it has been reaped.
#[inline(never)]
fn ids(process: &Fd) -> Option<(u64, u64)> {
    let mut buffer = [0u8; 128];
    let stat = sys::read(process.open(c"stat")?.0, &mut buffer);
    let name_ends = stat.iter().rposition(|&byte| byte == b')')?;
    Some((sys::number(stat), sys::number(&stat[name_ends..])))
}

struct Walk<'a> {
    proc: Fd,
    keeper: u64,
    lists_children: bool,
    down: &'a mut dyn FnMut(&Fd),
    up: &'a mut dyn FnMut(&Fd),
}

/// `/proc`, the keeper's folder in it, its pid, and whether this kernel lists a process's children.
fn find_self() -> Option<(Fd, Fd, u64, bool)> {
    let proc = Fd::root(c"/proc")?;
    let own = proc.open(c"self")?;
    let (keeper, _) = ids(&own)?;
    let lists_children = proc.open(c"thread-self/children").is_some();
    Some((proc, own, keeper, lists_children))
}

fn walk(down: &mut dyn FnMut(&Fd), up: &mut dyn FnMut(&Fd)) -> Option<()> {
    let (proc, own, keeper, lists_children) = find_self()?;
    Walk { proc, keeper, lists_children, down, up }.below(&own, keeper, 0);
    Some(())
}

impl Walk<'_> {
    fn below(&mut self, parent: &Fd, parent_pid: u64, depth: usize) {
        each_candidate(parent, self.lists_children, &mut |pid| {
            let Some(process) = self.proc.open_number(pid) else { return };
            let Some((_, its_parent)) = ids(&process) else { return };
            let adopted = its_parent == self.keeper && (self.lists_children || depth == 0);
            if adopted || (its_parent == parent_pid && ids(parent).is_some()) {
                (self.down)(&process);
                if depth < MAX_DEPTH {
                    self.below(&process, pid, depth + 1);
                }
                (self.up)(&process);
            }
        });
    }
}

/// Visits the children of each of `parent`'s threads or, on a kernel that does not list them, every process.
fn each_candidate(parent: &Fd, lists_children: bool, visit: &mut dyn FnMut(u64)) {
    let Some(folder) = (if lists_children { parent.open(c"task") } else { Fd::root(c"/proc") }) else { return };
    if !lists_children {
        return folder.each_number(visit);
    }
    folder.each_number(&mut |thread| {
        let Some(children) = folder.open_number(thread).and_then(|thread| thread.open(c"children")) else { return };
        let (mut buffer, mut pid) = ([0u8; 256], 0);
        while let text @ [_, ..] = sys::read(children.0, &mut buffer) {
            for byte in text {
                match byte {
                    b'0'..=b'9' => pid = pid * 10 + u64::from(byte - b'0'),
                    _ if pid > 1 => visit(core::mem::take(&mut pid)),
                    _ => pid = 0,
                }
            }
        }
    });
}
