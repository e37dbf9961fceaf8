//! What operators are shown, in words and fields that are not yet a table, JSON or a page. The `onceward` program and the console
//! both render these, so the two always say the same.
//!
//! This is for the program alone, and changes with it.

#![allow(missing_docs, clippy::missing_errors_doc)]

pub mod calls;
pub mod change;
pub mod code;
pub mod descriptors;
pub mod fields;
pub mod lists;
pub mod outbox;
pub mod signal;
pub mod states;
pub mod text;
