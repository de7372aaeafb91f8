//! The keys of `[gateway]`.

use super::Kind::{Table, Text};
use super::{AUTH, Key, key};

pub(super) const GATEWAY: &[Key] = &[
    key("listen", Text, "127.0.0.1:8765", "The IP address and port that clients connect to."),
    key("bus", Table(AUTH), "", "The gateway's own credentials for the bus. Default: the node's."),
];
