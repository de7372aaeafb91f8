//! The configuration of a mesh-tools node.
