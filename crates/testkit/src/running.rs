//! A command whose output goes to files, which never fill up and which no descendant can hold open against us.

use crate::{Process, Signal, Value, eventually};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{fs, thread};
use tempfile::NamedTempFile;

/// A running command. Dropping it kills it and its descendants, and shows its output if the test is failing.
pub struct Running {
    name: String,
    child: Mutex<Child>,
    process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Running {
    /// Starts it, with a pipe as its stdin.
    pub fn spawn(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let [stdout, stderr] = [(); 2].map(|()| tempfile::Builder::new().append(true).tempfile().unwrap());
        let [out, err] = [&stdout, &stderr].map(|file| file.as_file().try_clone().unwrap());
        let child = command.stdin(Stdio::piped()).stdout(out).stderr(err).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self { name, process: Process::ours(child.id()).unwrap(), child: Mutex::new(child), stdout, stderr }
    }

    /// Its process.
    pub fn process(&self) -> Process {
        self.process
    }

    /// Takes its stdin.
    pub fn stdin(&self) -> ChildStdin {
        self.child.lock().unwrap().stdin.take().expect("its stdin was taken before")
    }

    /// Its stdout so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Its stderr so far.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for a whole line of stderr that holds `text`, and returns it.
    pub async fn await_log(&self, text: &str) -> String {
        self.await_line(&self.stderr, text).await
    }

    /// Waits for a whole line of stdout that holds `text`, and returns it.
    pub async fn await_stdout(&self, text: &str) -> String {
        self.await_line(&self.stdout, text).await
    }

    async fn await_line(&self, file: &NamedTempFile, text: &str) -> String {
        let mut found = None;
        eventually(&format!("{} says {text:?}", self.name), async || {
            let alive = self.process.is_alive();
            let said = read(file);
            found =
                said.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n')).map(String::from);
            assert!(alive || found.is_some(), "{} ended without saying {text:?}", self.name);
            found.is_some()
        })
        .await;
        found.unwrap().trim_end().to_owned()
    }

    /// Closes its stdin, unless that was taken, and waits for its end.
    pub async fn finish(&self) -> Finished {
        self.child.lock().unwrap().stdin = None;
        let status = || self.child.lock().unwrap().try_wait().unwrap();
        eventually(&format!("{} ends", self.name), async || status().is_some()).await;
        Finished { status: status().unwrap(), stdout: self.stdout(), stderr: self.log() }
    }

    /// Signals it alone, and waits for its end.
    pub async fn end(&self, signal: Signal) -> Finished {
        self.process.signal(signal);
        self.finish().await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            let said = self.stdout() + &self.log();
            let lines: Vec<_> = said.lines().map(|line| format!("{line:.400}")).collect();
            eprintln!("---- {:.200}\n{}", self.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
        self.process.signal(Signal::STOP);
        self.process.descendants().into_iter().for_each(|process| process.signal(Signal::KILL));
        self.process.signal(Signal::KILL);
        let _ = self.child.get_mut().map(Child::wait);
    }
}

/// What a command left.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its stdout; it must have exited 0.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout.clone()
    }

    /// Its stdout as JSON; it must have exited 0.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Its stderr; it must have exited with `code`.
    #[track_caller]
    pub fn failed(&self, code: i32) -> String {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self.stderr.clone()
    }
}
