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
//!
//! # How options merge
//!
//! Fields merge one by one, and the nearest setting wins, with these exceptions:
//!
//! - Nothing at run time changes `idempotent` or `mode`.
//! - A method with a limit in the proto takes no field of `default_rate_limit`.
//! - Whoever sets the rate resets the burst: setting `requests` or `per` drops an inherited `burst`. An override always sets the rate.
//! - An override inherits the proto's `bucket`, but not that of `default_rate_limit`.
//! - Setting `version.current` drops an inherited `oldest`.
//! - A list replaces the inherited one, and a lone `""` clears `ignore_fields` or `labels`.
//! - A breaker uses either `consecutive_failures` or `failure_rate`. A method that sets one does not inherit the other.
//! - Choosing a window drops an inherited `burst`.
//! - Setting `recovery` drops an inherited `require_key: false`.
//!
//! A service's option passes over the methods that it does not fit:
//!
//! | On the service | Passes over |
//! |---|---|
//! | `idempotent` | streams, and methods with `idempotency_level = NO_SIDE_EFFECTS` |
//! | `timeout`, `retry` | streams |
//! | `timeout = "none"` | idempotent methods, which take the next finite one |
//! | `mode`, `isolation`, `dedup` | methods that are not idempotent, or are in a mode with no use for the field |
//! | `recovery`, `version` | methods that are not in reserve mode |
//! | `dedup.key_field`, `dedup.ignore_fields`, `dedup.labels`, `dedup.validate_only` | requests with no such field; the key is then `request_id` |
//!
//! # Policies that must be spelt out
//!
//! These policies could double an effect or replay the wrong reply, so each fails the build until the proto, or an
//! overlay, says what is meant.
//!
//! | Error | What would happen | To end it |
//! |---|---|---|
//! | An idempotent method's request has no `request_id` | a key in any other field deduplicates nothing | set the method's `dedup.key_field`, to `""` if the key is in metadata; or `idempotent` to `false`. `require_key` does not end it |
//! | It has `request_id`, and also a field named like `idempotency_key` | only `request_id` is the key | set `dedup.key_field` to the one that is the key |
//! | A reserve or best-effort method's request has `validate_only` | a handler that ignores it has its effects on every dry run | skip them, and set `dedup.validate_only` to `true`; or to `false` if the field asks for no dry run |
//! | `ignore_fields` names all that is in two messages that are side by side, and not in a oneof | a request with one set matches a request with the other | put them in a oneof, or ignore less of one; or ignore them whole |
//! | Every method passes over a service's `mode`, `isolation`, `dedup`, `recovery` or `version`, or a field of its limit or breaker | the option protects nothing | make a method fit it, or remove it. An overlay can undo it, as with `idempotent: false` |
//! | A `burst` has no `requests` beside it or to inherit, and a nearer layer sets the rate | the burst is reset | set it beside the rate |
//!
//! # Limits
//!
//! - Imports are found under the include paths, any `-I` among tonic's `protoc_arg`s, and `PROTOC_INCLUDE`.
//! - If prost needs the name of a generated module, such as `ledger_methods` or `ledger_calls`, ours gets a trailing underscore.
//! - Reflection shows the proto's options, and not overlays. `options.proto` names no language package, so Go needs an `M` flag or buf's managed mode.
//! - For a crate that only calls, set tonic's `build_server(false)`. It then needs no database driver.
//! - Files are UTF-8, with or without a byte order mark, in proto2 or proto3. prost cannot generate editions.
//! - A vendored `google/protobuf/descriptor.proto` is passed over for the built-in one.
//! - tonic's own client does not compile with an rpc named `New`, or with `Connect` unless `build_transport(false)` is set.
//!   Their servers do.
//! - The proto compiler, protox, reads less of the text format than `protoc`. If it cannot read someone else's option in braces,
//!   the build goes on without the values of such options in that file, but fails if it is to write a descriptor set. For that, and
//!   anything else that only `protoc` takes, use `compile_descriptor_set`.
//! - Where proto2 fields share a JSON name, such as `a_1` and `a1`, the descriptor set gives each its own name for JSON.
//! - `protoc_arg` has no effect but to add include paths, since no `protoc` runs. `trait_attribute` goes on tonic's trait, not on the handler trait.
//! - The handler trait has native `async fn`s, so it cannot be a `dyn` object.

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
