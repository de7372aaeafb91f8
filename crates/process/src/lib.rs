//! Launch a process, own its whole tree, and say how it ended.
//!
//! Each [`Launch`] runs under a *keeper*, a tiny program of its own that adopts whatever the launched
//! one orphans, and ends it all when the program exits, the [`Child`] is dropped or the owner dies.
//! This needs Linux 5.4 and `/proc`, but no root and no cgroup.
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! let mut launch = mesh_process::Launch::new("sh");
//! launch.args = vec!["-c".into(), "setsid sleep 600 & echo done".into()];
//! let captured = launch.run(std::time::Duration::from_secs(60)).await.unwrap();
//! assert_eq!(captured.stdout, b"done\n"); // and the sleep is gone
//! # });
//! ```

mod announcement;
mod capture;
mod cause;
mod child;
mod confinement;
mod crash_report;
mod detached;
mod dump;
mod error;
mod exit;
mod file_access;
mod footprint;
mod hidden;
mod keeper;
mod landlock_abi;
mod launch;
mod ledger;
mod lock;
mod owner;
mod procfs;
mod program;
mod sandbox;
mod strays;
mod tail;
mod tree;
mod wire;

// Compiled by build.rs, and named here so that rustfmt finds it.
#[cfg(false)]
#[path = "../keeper/main.rs"]
mod keeper_program;

pub use announcement::Announcement;
pub use capture::{Captured, NotReady, Output, Ready};
pub use child::{Child, unread};
pub use confinement::Confinement;
#[doc(hidden)]
pub use detached::{Daemon, ancestors, detach};
pub use error::SpawnError;
pub use exit::Exit;
#[doc(hidden)]
pub use file_access::{FileAccess, FileError, with_files};
pub use footprint::shed_startup_pages;
#[doc(hidden)]
pub use hidden::HiddenFiles;
#[doc(hidden)]
pub use landlock_abi::SandboxMode;
pub use launch::{Launch, Stream};
pub use ledger::{Ledger, LedgerError};
pub use lock::{Lock, LockError};
pub use owner::{adopt_orphans, kill_all, raise_descriptor_limit};
pub use procfs::Usage;
pub use sandbox::Sandbox;
pub use tail::{Tail, printable};
