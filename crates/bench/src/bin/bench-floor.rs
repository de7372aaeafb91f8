//! What a host cannot be faster than.
//!
//! `bench-floor relay PORT SUBJECT BUNDLE` moves requests to a bundle and its text back, with no handshake, check, limit
//! or timeout. `bench-floor nats PORT SUBJECT` answers each request with its own body by async-nats, with no bundle.

use futures_util::StreamExt;
use mesh_bench::{Inbox, Outbox, after, number};
use rustix::event::PollFlags;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

/// More than are ever in flight.
const OPEN_CALLS: usize = 1 << 13;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().collect();
    match &words[1..] {
        [role, port, subject, bundle] if role == "relay" => relay(port.parse()?, subject, bundle),
        [role, port, subject] if role == "nats" => respond(port, subject),
        _ => Err("usage: bench-floor relay PORT SUBJECT BUNDLE | nats PORT SUBJECT".into()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn respond(port: &str, subject: &str) -> Result<(), Box<dyn std::error::Error>> {
    let client = async_nats::connect(format!("127.0.0.1:{port}")).await?;
    let mut requests = client.queue_subscribe(subject.to_owned(), "floor".to_owned()).await?;
    while let Some(request) = requests.next().await {
        client.publish(request.reply.ok_or("a request has no reply subject")?, request.payload).await?;
    }
    Ok(())
}

fn relay(port: u16, subject: &str, bundle: &str) -> Result<(), Box<dyn std::error::Error>> {
    let mut child = Command::new(bundle).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    rustix::io::ioctl_fionbio(&stdin, true)?;
    let mut bus = mesh_bench::connect(port, &format!("{subject} floor"));
    let (mut requests, mut replies, mut calls, mut results) = <(Inbox, Outbox, Outbox, Inbox)>::default();
    let (mut reply_to, mut id) = (vec![Vec::new(); OPEN_CALLS], 0);
    loop {
        let (to_child, to_bus) = (calls.flush(&mut stdin), replies.flush(&mut bus));
        let ready = mesh_bench::wait([
            (bus.as_fd(), PollFlags::IN | to_bus),
            (stdout.as_fd(), PollFlags::IN),
            (stdin.as_fd(), to_child),
        ]);
        if (ready[0] && !requests.fill(&mut bus)) || (ready[1] && !results.fill(&mut stdout)) {
            return Ok(());
        }
        while let Some(request) = requests.message(&mut replies) {
            id += 1;
            request.reply.clone_into(&mut reply_to[id % OPEN_CALLS]);
            calls.put(&[b"{\"jsonrpc\":\"2.0\",\"id\":", itoa::Buffer::new().format(id).as_bytes()]);
            calls.put(&[
                b",\"method\":\"tools/call\",\"params\":{\"name\":\"echo\",\"arguments\":",
                request.body,
                b"}}\n",
            ]);
        }
        while let Some(line) = results.line() {
            let (id, text) = after(line, "\"id\":").zip(after(line, "\"text\":\"")).ok_or("the bundle sent no text")?;
            let (id, end) = (number(&line[id..]), line.len() - "\"}]}}".len());
            replies.publish(&reply_to[id % OPEN_CALLS], unescape(&mut line[text..end]));
        }
    }
}

/// Drops the backslash of each escape, in place.
fn unescape(text: &mut [u8]) -> &[u8] {
    let (mut kept, mut from, mut search) = (0, 0, 0);
    while let Some(at) = memchr::memchr(b'\\', &text[search..]).map(|at| search + at) {
        text.copy_within(from..at, kept);
        (kept, from, search) = (kept + at - from, at + 1, at + 2);
    }
    text.copy_within(from.., kept);
    &text[..kept + text.len() - from]
}
