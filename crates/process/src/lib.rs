//! Launch a process, own its whole tree, and say how it ended.
