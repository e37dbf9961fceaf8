//! Compiles protos with onceward options into tonic services that are safe to retry.
//!
//! Call it from `build.rs` in place of `tonic-prost-build`. It needs no `protoc`, and no include
//! path for `onceward/v1/options.proto` or the well-known types.
//!
//! ```no_run
//! fn main() -> Result<(), onceward_build::Error> {
//!     onceward_build::compile_protos(&["proto/ledger/v1/ledger.proto"], &["proto"])
//! }
//! ```
//!
//! [`configure`] takes your own tonic and prost settings, descriptor sets, and policies for protos
//! that you do not own. A service with no policy gets tonic's output unchanged.

mod builder;
mod check;
mod diagnostic;
mod emit;
mod layer;
mod load;
mod model;
mod output;
mod resolve;
mod settings;
mod value;

use std::path::Path;

pub use builder::Builder;
pub use diagnostic::Error;
pub use {prost_build, tonic_prost_build};

/// The text of `onceward/v1/options.proto`.
pub const OPTIONS_PROTO: &str = include_str!("../proto/onceward/v1/options.proto");

/// Starts a build with the default settings.
pub fn configure() -> Builder {
    Builder::new()
}

/// Compiles `protos`, whose imports are found under `includes`, into `OUT_DIR`.
///
/// # Errors
///
/// Every mistake in the protos' policies, each with its place and its fix; or a file that cannot be
/// read, parsed or written.
pub fn compile_protos(protos: &[impl AsRef<Path>], includes: &[impl AsRef<Path>]) -> Result<(), Error> {
    configure().compile_protos(protos, includes)
}

/// Writes `onceward/v1/options.proto` under the include root `root`, for `buf`, `protoc` and
/// editors. A copy that is up to date is not touched.
///
/// # Errors
///
/// The file cannot be written.
pub fn write_options_proto(root: impl AsRef<Path>) -> Result<(), Error> {
    let path = root.as_ref().join(load::OPTIONS_FILE);
    output::write(&path, OPTIONS_PROTO.as_bytes())
}
