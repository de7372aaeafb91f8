//! Decides what a caller may do at a module.
