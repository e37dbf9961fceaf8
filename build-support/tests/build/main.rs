//! The build as a `build.rs` sees it: protos in, files or errors out.
//!
//! That the generated code compiles and serves is shown in the workspace's `tests/codegen`.

mod golden;
mod project;
