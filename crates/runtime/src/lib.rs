//! A mesh-tools node: modules served on a NATS bus.
