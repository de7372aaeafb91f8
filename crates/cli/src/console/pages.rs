//! The pages, as HTML. maud escapes every value that is put into one, so whatever a bundle or a caller wrote stays
//! text.
//!
//! A part with an `id` and `data-live` is kept current: the script asks for the page again, and takes that part from
//! the answer. Everything else works without the script.

pub(super) mod calls;
pub(super) mod change;
pub(super) mod events;
pub(super) mod layout;
pub(super) mod letters;
pub(super) mod library;
pub(super) mod module;
pub(super) mod overview;
pub(super) mod tool;

mod job;
mod parts;
mod plots;
mod result;
