//! A reply too large for one message, as numbered pieces with a checksum of the whole.

use crate::{Error, header};
use async_nats::HeaderMap;
use bytes::{Bytes, BytesMut};

/// Room for the headers of a piece.
const HEADROOM: usize = 512;
/// The most that a client puts together.
const LARGEST: usize = 1024 * 1024 * 1024;

/// The messages that carry `body` over a bus with this `max_payload`. Each has `headers` too, which must be short.
pub fn split(headers: &HeaderMap, body: &Bytes, max_payload: usize) -> Vec<(HeaderMap, Bytes)> {
    let size = max_payload.saturating_sub(HEADROOM).max(max_payload / 2).max(1);
    let (count, sum) = (body.len().div_ceil(size), format!("{:08x}", crc32fast::hash(body)));
    let piece = |(chunk, number)| {
        let mut headers = headers.clone();
        headers.insert(header::PIECE, format!("{number}/{count}"));
        headers.insert(header::CRC32, sum.as_str());
        (headers, body.slice_ref(chunk))
    };
    body.chunks(size).zip(1..).map(piece).collect()
}

/// One reply, being put together.
#[derive(Default)]
pub(crate) struct Assembly {
    body: BytesMut,
    pieces: usize,
}

impl Assembly {
    /// The whole body, once this message has completed it. A message that is no piece is whole as it is.
    pub(crate) fn add(&mut self, headers: Option<&HeaderMap>, payload: Bytes) -> Result<Option<Bytes>, Error> {
        let Some(place) = header::get(headers, header::PIECE) else { return Ok(Some(payload)) };
        let broken = |what: &str| Err(Error::BadReply(format!("the reply came in pieces, and {what}")));
        self.pieces += 1;
        let Some((number, count)) = place.split_once('/').filter(|(number, _)| number.parse() == Ok(self.pieces))
        else {
            return broken(&format!("piece {} was lost", self.pieces));
        };
        if self.body.len() + payload.len() > LARGEST {
            return broken("they add up to more than 1 GiB");
        }
        self.body.extend_from_slice(&payload);
        if number != count {
            return Ok(None);
        }
        if header::get(headers, header::CRC32) != Some(&format!("{:08x}", crc32fast::hash(&self.body))) {
            return broken("their checksum is wrong");
        }
        Ok(Some(std::mem::take(self).body.freeze()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(pieces: Vec<(HeaderMap, Bytes)>) -> Result<Option<Bytes>, Error> {
        let mut assembly = Assembly::default();
        pieces.into_iter().try_fold(None, |_, (headers, piece)| assembly.add(Some(&headers), piece))
    }

    #[test]
    fn pieces_add_up_to_the_body_and_any_loss_or_change_shows() {
        let body: Bytes = (0..5000u32).map(|n| n as u8).collect();
        let pieces = split(&HeaderMap::new(), &body, 2000);
        assert_eq!(join(pieces.clone()).unwrap(), Some(body));
        for at in 0..pieces.len() {
            let (mut lost, mut changed) = (pieces.clone(), pieces.clone());
            lost.remove(at);
            changed[at].1 = changed[at].1.slice(1..);
            assert!(!matches!(join(lost), Ok(Some(_))));
            assert!(join(changed).unwrap_err().to_string().contains("checksum"));
        }
    }
}
