//! A small file system for one node's state folder, which can be filled to the last byte.
//!
//! It is mounted in a user namespace of its own, so it needs no root. A process that does nothing keeps it there from
//! one run of the node to the next.

use crate::{Running, Site};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

const SIZE: &str = "48m";
const FILLER: &str = "filler";

/// 48 MiB of memory, mounted as a folder.
pub struct Disk {
    holder: Running,
    folder: String,
}

impl Disk {
    /// Mounts it at `folder`, for the programs that [`enter`](Self::enter) it.
    pub async fn mount(folder: String) -> Self {
        fs::create_dir_all(&folder).unwrap();
        let script = format!(r#"mount -t tmpfs -o size={SIZE} state "$0" && echo mounted && exec cat"#);
        let mut command = Command::new("unshare");
        let holder = Running::spawn(command.args(["--map-root-user", "--mount", "sh", "-c", &script, &folder]));
        holder.await_stdout("mounted").await;
        Self { holder, folder }
    }

    /// A command that becomes the program, and sees this file system.
    pub fn enter(&self, site: &Site, program: &std::path::Path) -> Command {
        let mut command = site.program("nsenter");
        command.args(["--target", &self.holder.process().pid().to_string(), "--user", "--mount"]);
        // The working folder is chosen inside, where the file system is mounted beneath it.
        command.args(["--preserve-credentials", "env", "--chdir"]).arg(site.folder()).arg(program);
        command
    }

    /// One of its files, from outside.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.holder.process().pid(), self.folder).into()
    }

    /// Leaves no room.
    pub async fn fill(&self) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(FILLER)).unwrap();
        let written = tokio::task::spawn_blocking(move || io::copy(&mut io::repeat(0), &mut file)).await.unwrap();
        assert_eq!(written.unwrap_err().kind(), ErrorKind::StorageFull);
    }

    /// Gives this much of a full disk back.
    pub fn free_some(&self, bytes: u64) {
        let file = fs::File::options().write(true).open(self.path(FILLER)).unwrap();
        file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
    }

    /// Undoes [`fill`](Self::fill).
    pub fn free(&self) {
        fs::remove_file(self.path(FILLER)).unwrap();
    }
}
