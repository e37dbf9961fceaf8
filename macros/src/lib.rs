//! The `#[onceward::service]` attribute. Depend on `onceward`, which re-exports it.
//!
//! The attribute reads no files. Generated code exports a `macro_rules!` callback under the handler
//! trait's own name, so that whatever imports the trait imports the callback too. The attribute
//! hands the impl to that callback, which passes it on with the table of the service's rpcs.

mod check;
mod expand;
mod export;
mod table;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Checks an impl of a generated service trait against its proto.
///
/// Handlers are plain `async fn`s that return `Result<_, Status>` or `onceward::Result<_>`. After
/// the request, each takes what its rpc's policy calls for:
///
/// | Policy | Parameter |
/// |---|---|
/// | `idempotent`, in the default `MODE_TRANSACTIONAL` | `tx: &mut YourConnection` |
/// | `idempotent`, in `MODE_RESERVE` | `reservation: &Reservation`, or `&Reservation<YourConnection>` for steps |
/// | any other | none |
///
/// It takes the place of `#[tonic::async_trait]`.
///
/// "cannot find macro `YourService`" means that the service has no policy, so the trait is tonic's
/// own. Opt it in with `option (onceward.v1.service) = {};`.
#[proc_macro_attribute]
pub fn service(arguments: TokenStream, item: TokenStream) -> TokenStream {
    export::call_back(&arguments.into(), item.into()).into()
}

/// Defines a service's callback. Only generated code calls it.
#[doc(hidden)]
#[proc_macro]
pub fn export_service(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as export::Export).define().into()
}

/// Checks and completes an impl. Only a service's callback calls it.
#[doc(hidden)]
#[proc_macro]
pub fn expand_service(input: TokenStream) -> TokenStream {
    parse_macro_input!(input as expand::Input).expand().into()
}
