//! What the benchmark's programs share: a byte queue over a descriptor, and the least of the NATS protocol.
//!
//! None of it comes from the product, so that the product is measured against something that it cannot slow down.

use rustix::event::{PollFd, PollFlags, Timespec};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::BorrowedFd;

const READ_SIZE: usize = 256 * 1024;

/// Bytes that have been read and not yet used.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    unused: Range<usize>,
    /// The unused bytes before this hold no line break.
    searched: usize,
}

impl Inbox {
    /// Reads once; false at the end of the stream.
    pub fn fill(&mut self, from: &mut impl Read) -> bool {
        if self.unused.is_empty() || self.bytes.len() - self.unused.end < READ_SIZE {
            self.bytes.copy_within(self.unused.clone(), 0);
            self.unused = 0..self.unused.len();
            if self.bytes.len() < self.unused.end + READ_SIZE {
                self.bytes = [&self.bytes[..self.unused.end], &vec![0; 4 * READ_SIZE][..]].concat();
            }
        }
        match from.read(&mut self.bytes[self.unused.end..]) {
            Ok(count) => (self.unused.end += count, count > 0).1,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }

    /// The next whole line, without its `\n`.
    pub fn line(&mut self) -> Option<&mut [u8]> {
        let (start, from) = (self.unused.start, self.unused.start + self.searched);
        self.searched = self.unused.len();
        let end = from + memchr::memchr(b'\n', &self.bytes[from..self.unused.end])?;
        (self.unused.start, self.searched) = (end + 1, 0);
        Some(&mut self.bytes[start..end])
    }

    /// The next whole NATS message. A `PING` is answered into `outbox`.
    pub fn message(&mut self, outbox: &mut Outbox) -> Option<Message<'_>> {
        loop {
            let unused = &self.bytes[self.unused.clone()];
            let (line, rest) = unused.split_at(memchr::memchr(b'\n', unused)? + 1);
            let mut words = line.trim_ascii_end().split(|byte| *byte == b' ');
            let verb = words.next()?;
            if verb != b"MSG" && verb != b"HMSG" {
                if verb == b"PING" {
                    outbox.put(&[b"PONG\r\n"]);
                }
                self.unused.start += line.len();
                continue;
            }
            let size = number(words.next_back()?);
            let headers = if verb == b"HMSG" { number(words.next_back()?) } else { 0 };
            let whole = rest.get(..size + 2)?;
            self.unused.start += line.len() + whole.len();
            let (subject, reply) = (words.next()?, words.nth(1).unwrap_or_default());
            return Some(Message { subject, reply, headers: &whole[..headers], body: &whole[headers..size] });
        }
    }
}

/// One message from the bus.
#[allow(missing_docs, reason = "the fields are NATS's")]
pub struct Message<'a> {
    pub subject: &'a [u8],
    pub reply: &'a [u8],
    pub headers: &'a [u8],
    pub body: &'a [u8],
}

/// Bytes that wait to be written.
#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    written: usize,
}

impl Outbox {
    /// Queues the parts, one after another.
    pub fn put(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    /// Queues a `PUB`. `address` is the subject, and perhaps a space and the reply subject.
    pub fn publish(&mut self, address: &[u8], body: &[u8]) {
        self.put(&[b"PUB ", address, b" ", itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n", body, b"\r\n"]);
    }

    /// Writes what `to` will take, and says what to poll it for to write the rest.
    pub fn flush(&mut self, to: &mut impl Write) -> PollFlags {
        while self.written < self.bytes.len() {
            match to.write(&self.bytes[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if self.written > 16 * READ_SIZE {
                        self.bytes.drain(..std::mem::take(&mut self.written));
                    }
                    return PollFlags::OUT;
                }
                Err(error) => panic!("cannot write: {error}"),
            }
        }
        self.bytes.clear();
        self.written = 0;
        PollFlags::empty()
    }
}

/// A connection to the bus on this loopback port that never blocks, subscribed with `SUB <subscription> 1`.
pub fn connect(port: u16, subscription: &str) -> TcpStream {
    let mut bus = TcpStream::connect(("127.0.0.1", port)).expect("the bus is up");
    let hello =
        format!("CONNECT {{\"verbose\":false,\"headers\":true,\"no_responders\":true}}\r\nSUB {subscription} 1\r\n");
    bus.set_nodelay(true)
        .and_then(|()| bus.write_all(hello.as_bytes()))
        .and_then(|()| bus.set_nonblocking(true))
        .expect("a socket");
    bus
}

/// Waits up to a tenth of a second for any of these, and says which can be read.
pub fn wait<const N: usize>(on: [(BorrowedFd<'_>, PollFlags); N]) -> [bool; N] {
    let mut polled = on.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags));
    let _ = rustix::event::poll(&mut polled, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }));
    polled.map(|fd| fd.revents().intersects(PollFlags::IN | PollFlags::HUP))
}

/// The digits at the start of `text`.
pub fn number(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'))
}

/// Where `text` goes on after the first `mark`.
pub fn after(text: &[u8], mark: &str) -> Option<usize> {
    text.windows(mark.len()).position(|window| window == mark.as_bytes()).map(|at| at + mark.len())
}
