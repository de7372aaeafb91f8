//! Cuts a byte stream into lines, holding no more than one line's limit.

use bytes::{Bytes, BytesMut};

const SMALLEST_READ: usize = 4 * 1024;
const LARGEST_READ: usize = 1024 * 1024;

/// A line passed the limit. The stream cannot be read further.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// The part of a stream that has been read and not yet handed out.
pub struct Lines {
    buffer: BytesMut,
    /// Bytes at the front that are known to hold no line break.
    searched: usize,
    /// Grows while reads fill the buffer, so that a quiet peer costs one page.
    read_size: usize,
    limit: usize,
}

impl Lines {
    /// `limit` is the longest line, without its line break.
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), searched: 0, read_size: SMALLEST_READ / 2, limit }
    }

    /// The buffer to append the next read to, with room in it.
    pub fn space(&mut self) -> &mut BytesMut {
        let room = self.buffer.capacity() - self.buffer.len();
        if room == 0 {
            self.read_size = (self.read_size * 2).min(LARGEST_READ);
        }
        if room < self.read_size / 2 {
            self.buffer.reserve(self.read_size);
        }
        &mut self.buffer
    }

    /// Whether the last read used all the room that it had, so that more may be waiting.
    pub fn is_full(&self) -> bool {
        self.buffer.capacity() == self.buffer.len()
    }

    /// The next whole line, without its `\n`.
    pub fn next_line(&mut self) -> Result<Option<Bytes>, TooLong> {
        let found = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
        if found.unwrap_or(self.buffer.len()) > self.limit {
            return Err(TooLong);
        }
        let Some(end) = found else {
            self.searched = self.buffer.len();
            return Ok(None);
        };
        self.searched = 0;
        let mut line = self.buffer.split_to(end + 1).freeze();
        line.truncate(end);
        Ok(Some(line))
    }

    /// Takes what followed the last line break, once the stream has ended.
    pub fn rest(&mut self) -> Bytes {
        self.searched = 0;
        std::mem::take(&mut self.buffer).freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn lines_do_not_depend_on_how_the_stream_was_cut(text in "[ab\n]{0,200}", step in 1..40usize, limit in 0..12usize) {
            let mut lines = Lines::new(limit);
            let mut got = Vec::new();
            let read = text.as_bytes().chunks(step).try_for_each(|chunk| {
                lines.space().extend_from_slice(chunk);
                while let Some(line) = lines.next_line()? {
                    got.push(line);
                }
                Ok::<_, TooLong>(())
            });
            if read.is_ok() {
                got.push(lines.rest());
            }
            let want: Vec<_> = text.split('\n').take_while(|line| line.len() <= limit).map(str::as_bytes).collect();
            prop_assert_eq!(got, want);
            prop_assert_eq!(read.is_err(), text.split('\n').any(|line| line.len() > limit));
        }
    }
}
