//! A module's life: launch, queue, backoff, relaunch and swap.
