//! Calls that wait for a child. Each caller has a line of its own, and the lines take turns.

use super::request::Request;
use mesh_protocol::Origin;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct FairQueue {
    /// The first has the next turn. None is empty.
    lines: VecDeque<Line>,
    len: usize,
}

struct Line {
    origin: Origin,
    requests: VecDeque<Request>,
    bytes: usize,
}

/// What a full queue is short of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortage {
    Places,
    Bytes,
}

impl Line {
    fn share(&self, shortage: Shortage) -> usize {
        match shortage {
            Shortage::Places => self.requests.len(),
            Shortage::Bytes => self.bytes,
        }
    }
}

impl FairQueue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Request> {
        self.lines.iter().flat_map(|line| &line.requests)
    }

    /// The call whose turn it is.
    pub(super) fn front(&self) -> Option<&Request> {
        self.lines.front()?.requests.front()
    }

    pub(super) fn pop_front(&mut self) -> Option<Request> {
        let request = self.lines.front_mut()?.requests.pop_front()?;
        if self.note_taken(0, &request) {
            self.lines.rotate_left(1);
        }
        Some(request)
    }

    pub(super) fn push_back(&mut self, request: Request) {
        let index = self.note_added(&request);
        self.lines[index].requests.push_back(request);
    }

    /// For a call that has had its turn, and lost its child.
    pub(super) fn push_front(&mut self, request: Request) {
        let index = self.note_added(&request);
        if let Some(mut line) = self.lines.remove(index) {
            line.requests.push_front(request);
            self.lines.push_front(line);
        }
    }

    pub(super) fn take(&mut self, which: impl Fn(&Request) -> bool) -> Vec<Request> {
        let mut taken = Vec::new();
        for line in self.lines.iter_mut().filter(|line| line.requests.iter().any(&which)) {
            let (picked, kept): (VecDeque<_>, _) = std::mem::take(&mut line.requests).into_iter().partition(&which);
            line.requests = kept;
            line.bytes -= picked.iter().map(Request::size).sum::<usize>();
            taken.extend(picked);
        }

        self.lines.retain(|line| !line.requests.is_empty());
        self.len -= taken.len();
        taken
    }

    /// How much of it a caller has.
    pub(super) fn share(&self, origin: &Origin, shortage: Shortage) -> usize {
        self.position(origin).map_or(0, |index| self.lines[index].share(shortage))
    }

    /// How much of it the caller with most has.
    pub(super) fn largest_share(&self, shortage: Shortage) -> usize {
        self.lines.iter().map(|line| line.share(shortage)).max().unwrap_or(0)
    }

    /// How many bytes would be freed if each caller gave up its newest calls until it had no more than `share`.
    pub(super) fn bytes_above(&self, share: usize) -> usize {
        let mut freed = 0;
        for line in &self.lines {
            let mut left = line.bytes;
            let mut newest_first = line.requests.iter().rev();
            while left > share
                && let Some(request) = newest_first.next()
            {
                left -= request.size();
            }
            freed += line.bytes - left;
        }
        freed
    }

    /// Takes the newest call of the caller with most.
    pub(super) fn displace(&mut self, shortage: Shortage) -> Option<Request> {
        let (index, line) = self.lines.iter_mut().enumerate().max_by_key(|(_, line)| line.share(shortage))?;
        let request = line.requests.pop_back()?;
        self.note_taken(index, &request);
        Some(request)
    }

    fn position(&self, origin: &Origin) -> Option<usize> {
        self.lines.iter().position(|line| line.origin.name() == origin.name())
    }

    /// Counts a call in, and returns the index of its line.
    fn note_added(&mut self, request: &Request) -> usize {
        let index = self.position(&request.origin).unwrap_or(self.lines.len());
        if index == self.lines.len() {
            self.lines.push_back(Line { origin: request.origin.clone(), requests: VecDeque::new(), bytes: 0 });
        }

        self.lines[index].bytes += request.size();
        self.len += 1;
        index
    }

    /// Counts a call out, and says whether its line goes on.
    fn note_taken(&mut self, index: usize, request: &Request) -> bool {
        self.lines[index].bytes -= request.size();
        self.len -= 1;

        let goes_on = !self.lines[index].requests.is_empty();
        if !goes_on {
            self.lines.remove(index);
        }
        goes_on
    }
}
