//! Callers: each reply is checked against its own request.

use mesh_bench::{Inbox, Outbox, after, number};
use rustix::event::PollFlags;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
/// Where a call's number stands in its body.
const STAMP: std::ops::Range<usize> = 6..18;

/// What a stretch of load came to.
pub(crate) struct Run {
    pub(crate) calls: f64,
    pub(crate) refused: usize,
    pub(crate) per_second: f64,
    pub(crate) p50: f64,
    pub(crate) p99: f64,
}

impl Run {
    /// `micros` has the time of each call that was answered.
    pub(crate) fn of(mut micros: Vec<f64>, refused: usize, time: Duration) -> Self {
        micros.sort_by(f64::total_cmp);
        let calls = micros.len() as f64;
        let percentile = |share: f64| micros[(calls * share) as usize];
        Self { calls, refused, per_second: calls / time.as_secs_f64(), p50: percentile(0.5), p99: percentile(0.99) }
    }
}

pub(crate) struct Caller {
    bus: TcpStream,
    inbox: String,
    incoming: Inbox,
    outgoing: Outbox,
}

impl Caller {
    pub(crate) fn new(port: u16) -> Self {
        static CALLERS: AtomicUsize = AtomicUsize::new(0);
        let inbox = format!("_INBOX.bench{}.", CALLERS.fetch_add(1, Relaxed));
        Self {
            bus: mesh_bench::connect(port, &format!("{inbox}*")),
            inbox,
            incoming: Inbox::default(),
            outgoing: Outbox::default(),
        }
    }

    fn exchange(&mut self, give_up: Instant) {
        assert!(Instant::now() < give_up, "a reply is missing");
        let more = self.outgoing.flush(&mut self.bus);
        if mesh_bench::wait([(self.bus.as_fd(), PollFlags::IN | more)])[0] {
            assert!(self.incoming.fill(&mut self.bus), "the bus is gone");
        }
    }

    /// One request; the error is the reply's headers.
    pub(crate) fn ask(&mut self, subject: &str) -> Result<String, String> {
        self.ask_with(subject, b"{}")
    }

    pub(crate) fn ask_with(&mut self, subject: &str, body: &[u8]) -> Result<String, String> {
        self.outgoing.publish(format!("{subject} {}0", self.inbox).as_bytes(), body);
        let give_up = Instant::now() + PATIENCE;
        loop {
            self.exchange(give_up);
            if let Some(reply) = self.incoming.message(&mut self.outgoing) {
                let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                return if reply.headers.is_empty() { Ok(text(reply.body)) } else { Err(text(reply.headers)) };
            }
        }
    }

    /// Keeps `width` calls of `size` bytes in flight. `busy` replies are counted; any other failure panics.
    pub(crate) fn load(&mut self, subject: &str, size: usize, width: usize, time: Duration) -> Run {
        self.load_each(&vec![subject; width], size, time)
    }

    /// The same, with one call in flight on each of these subjects.
    pub(crate) fn load_each(&mut self, subjects: &[impl AsRef<str>], size: usize, time: Duration) -> Run {
        let width = subjects.len();
        let mut body = format!(r#"{{"n":"000000000000","p":"{}"}}"#, "x".repeat(size - 27)).into_bytes();
        let stamp =
            |body: &mut [u8], call: usize| body[STAMP].copy_from_slice(itoa::Buffer::new().format(call).as_bytes());
        let addresses: Vec<_> =
            (0..width).map(|slot| format!("{} {}{slot}", subjects[slot].as_ref(), self.inbox)).collect();
        let (began, mut call, mut micros, mut refused) = (Instant::now(), 100_000_000_000, Vec::new(), 0);
        let (mut open, mut free, mut now) = (vec![None; width], Vec::from_iter(0..width), began);
        while now < began + time || free.len() < width {
            while let Some(slot) = free.pop_if(|_| now < began + time) {
                call += 1;
                open[slot] = Some((call, now));
                stamp(&mut body, call);
                self.outgoing.publish(addresses[slot].as_bytes(), &body);
            }
            self.exchange(began + time + PATIENCE);
            now = Instant::now();
            while let Some(reply) = self.incoming.message(&mut self.outgoing) {
                let slot = number(&reply.subject[self.inbox.len()..]);
                let (call, sent) = open[slot].take().expect("a call was answered twice");
                stamp(&mut body, call);
                if reply.body == body {
                    micros.push((now - sent).as_secs_f64() * 1e6);
                } else {
                    assert!(
                        after(reply.headers, ": 429").is_some(),
                        "a wrong reply: {:.200}",
                        String::from_utf8_lossy(reply.body)
                    );
                    refused += 1;
                }
                free.push(slot);
            }
        }
        Run::of(micros, refused, now - began)
    }
}
