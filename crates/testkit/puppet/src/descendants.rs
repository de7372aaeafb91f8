//! Descendants that are hard to end. Each is the puppet again, which writes its pid to stdin (a pipe the wrong way
//! round, leaving stdout and stderr free to be held) once it has its shape.

use crate::LIFETIME;
use rustix::process::{Signal, getpid, kill_process, setsid};
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{thread, time::Duration};

fn spawn(shape: &str, stdin: Stdio) -> Child {
    let output = || if shape == "holder" { Stdio::inherit() } else { Stdio::null() };
    Command::new("/proc/self/exe").args(["--be", shape]).stdin(stdin).stdout(output()).stderr(output()).spawn().unwrap()
}

pub(crate) fn start(shape: &str) -> u32 {
    let (reader, writer) = io::pipe().unwrap();
    let mut child = spawn(shape, writer.into());
    thread::spawn(move || child.wait());
    BufReader::new(reader).lines().next().expect("no such shape").unwrap().parse().unwrap()
}

#[expect(clippy::zombie_processes, reason = "neglected children are the point")]
pub(crate) fn be(shape: &str) {
    match shape {
        "orphan" | "daemon" => {
            spawn(if shape == "daemon" { "setsid" } else { "plain" }, Stdio::inherit());
            return;
        }
        "setsid" => drop(setsid().unwrap()),
        "deaf" => drop(signal_hook::flag::register(signal_hook::consts::SIGTERM, Default::default()).unwrap()),
        "plain" | "stopped" | "forking" | "holder" => {}
        _ => return,
    }
    rustix::io::write(io::stdin(), format!("{}\n", std::process::id()).as_bytes()).ok();
    if shape == "stopped" {
        // A stopped process cannot time itself, so a child of its own wakes it.
        let wake = r#"sleep 120; read -r _ _ _ parent _ </proc/$$/stat; [ "$parent" = "$0" ] && kill -CONT "$0""#;
        Command::new("sh").args(["-c", wake, &std::process::id().to_string()]).spawn().unwrap();
        kill_process(getpid(), Signal::STOP).unwrap();
    }
    for _ in 0..if shape == "forking" { 100 } else { 0 } {
        Command::new("sleep").arg(LIFETIME.as_secs().to_string()).spawn().unwrap();
        thread::sleep(Duration::from_millis(20));
    }
    thread::sleep(LIFETIME);
}
