//! Generated code and `#[onceward::service]`, as a user's crate meets them.

mod attribute;
mod compile_fail;
mod like_async_trait;
mod names;
mod recovery;
mod settings;
mod support;
