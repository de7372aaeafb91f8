//! The `mesh-tools` command.

fn main() {}
