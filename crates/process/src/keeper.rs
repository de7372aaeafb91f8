//! Starts the embedded keeper program from sealed memory, without copying this process's page tables.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::Pid;

use crate::wire::{Plan, RULESET};

static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mesh-keeper"));

fn image() -> io::Result<&'static OwnedFd> {
    static IMAGE: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(image) = IMAGE.get() {
        return Ok(image);
    }
    // The numbers in another namespace's /proc would name the wrong processes.
    if !fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string()) {
        return Err(io::Error::other("/proc is missing, or belongs to another PID namespace (mount it)"));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(match memfd_create("mesh-keeper", flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 the flag is unknown, and every memfd is executable.
        Err(Errno::INVAL) => memfd_create("mesh-keeper", flags)?,
        Err(Errno::ACCESS) => {
            return Err(io::Error::other("this system runs no program from memory (set vm.memfd_noexec to 0 or 1)"));
        }
        created => created?,
    });
    file.write_all(PROGRAM)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    // Linux may refuse to run a file that is open for writing.
    let image = out_of_the_way(File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?.into())?;
    Ok(IMAGE.get_or_init(|| image))
}

/// Moves a descriptor above those that a keeper's are placed on.
fn out_of_the_way(fd: OwnedFd) -> io::Result<OwnedFd> {
    if fd.as_raw_fd() > RULESET { Ok(fd) } else { Ok(fcntl_dupfd_cloexec(fd, RULESET + 1)?) }
}

/// Starts a keeper with `descriptors[n]` as its descriptor n. It waits for its plan.
pub(crate) fn start(strings: &[CString], descriptors: [Option<OwnedFd>; 5]) -> io::Result<Pid> {
    let path = CString::new(format!("/proc/self/fd/{}", image()?.as_raw_fd()))?;
    let mut placements = Vec::new();
    for (number, fd) in (0..).zip(descriptors) {
        placements.extend(fd.map(out_of_the_way).transpose()?.map(|fd| (fd, number)));
    }
    let arguments = [c"mesh-keeper".as_ptr().cast_mut(), std::ptr::null_mut()];
    let environment: Vec<*mut c_char> =
        strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect();
    let check = |errno: c_int| if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) };

    let (mut actions, mut attributes, mut signals) =
        (MaybeUninit::uninit(), MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes, signals) = (actions.as_mut_ptr(), attributes.as_mut_ptr(), signals.as_mut_ptr());
    let mut pid = 0;
    // SAFETY: each object is initialised before use and destroyed after; both arrays end in a null, and
    // they, their strings and the descriptors outlive the call.
    unsafe {
        check(libc::posix_spawnattr_init(attributes))?;
        libc::sigfillset(signals);
        libc::posix_spawnattr_setsigmask(attributes, signals);
        libc::posix_spawnattr_setflags(attributes, libc::POSIX_SPAWN_SETSID | libc::POSIX_SPAWN_SETSIGMASK as i16);
        let spawned = check(libc::posix_spawn_file_actions_init(actions)).and_then(|()| {
            let place =
                |(fd, to): &(OwnedFd, c_int)| libc::posix_spawn_file_actions_adddup2(actions, fd.as_raw_fd(), *to);
            let spawned = placements.iter().map(place).try_for_each(check).and_then(|()| {
                let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
                check(libc::posix_spawn(&mut pid, path.as_ptr(), actions, attributes, arguments, environment))
            });
            libc::posix_spawn_file_actions_destroy(actions);
            spawned
        });
        libc::posix_spawnattr_destroy(attributes);
        spawned?;
    }
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("posix_spawn gave no pid"))
}

/// Sends the plan, which an empty socket always has room for.
pub(crate) fn send_plan(socket: BorrowedFd<'_>, plan: &Plan) -> io::Result<()> {
    // SAFETY: a plan is integers with no padding between them.
    let bytes = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(plan).cast::<u8>(), size_of::<Plan>()) };
    rustix::net::send(socket, bytes, rustix::net::SendFlags::NOSIGNAL)?;
    Ok(())
}
