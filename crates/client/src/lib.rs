//! The names, subjects and errors of a mesh-tools mesh, and a typed client.
