//! Completes an impl: checks each handler, and fills in the trait's hidden items from the types that
//! the handlers take. The impl is emitted even after an error.

use std::collections::HashMap;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, FnArg, ImplItem, ImplItemFn, ItemImpl, Pat, PatIdent, Type, braced, parse_quote};

use crate::table::{Kind, Rpc, Table};
use crate::{cfg, check, recursion};

pub(crate) struct Input {
    table: Table,
    /// The table as it was written, to pass on.
    table_tokens: TokenStream,
    item: ItemImpl,
}

impl Parse for Input {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let table;
        braced!(table in input);
        Ok(Self { table_tokens: table.fork().parse()?, table: table.parse()?, item: input.parse()? })
    }
}

/// What an impl has for an rpc.
enum Handler {
    /// With the connection type that it takes, if any.
    Sound(Option<TokenStream>),
    Faulty(Error),
    Missing,
}

impl Input {
    pub fn expand(self) -> TokenStream {
        let Self { table, table_tokens, mut item } = self;
        if let Some(condition) = cfg::first_condition(&item) {
            let [on, off] = [true, false].map(|holds| cfg::settle(item.clone(), &condition, holds));
            return quote! {
                #[cfg(#condition)]
                ::onceward::__private::expand_service! { { #table_tokens } #on }
                #[cfg(not(#condition))]
                ::onceward::__private::expand_service! { { #table_tokens } #off }
            };
        }
        // Left over from a plain tonic impl, it would box the handlers that the trait takes unboxed.
        item.attrs.retain(|attribute| {
            attribute.path().segments.last().is_none_or(|last| last.ident != "async_trait")
        });
        if let Some(error) = already_boxed(&item) {
            return error.into_compile_error();
        }

        let handlers = handlers(&table, &mut item);
        recursion::box_cycles(&mut item);
        let mut errors: Vec<_> = handlers.iter().filter_map(Handler::error).collect();
        let mut hidden = quote!(
            const __ADD_THE_ONCEWARD_SERVICE_ATTRIBUTE: () = ();
        );
        for (rpc, handler) in table.rpcs.iter().zip(&handlers) {
            if rpc.kind == Kind::Reserve {
                let (name, none) = (rpc.connection(), quote!(::onceward::NoDatabase));
                let connection = handler.connection().unwrap_or(&none);
                hidden.extend(quote!(type #name = #connection;));
            }
        }
        if let Some(rpc) = table.rpcs.iter().find(|rpc| rpc.kind == Kind::Transactional) {
            let named = table.rpcs.iter().zip(&handlers);
            let connection = named
                .filter(|(rpc, _)| rpc.kind == Kind::Transactional)
                .find_map(|(_, handler)| handler.connection().cloned())
                .unwrap_or_else(|| {
                    let error = errors.pop().unwrap_or_else(|| no_connection(&table, rpc, &item));
                    // A type with an error inside fits every bound, so nothing follows from it.
                    let error = error.into_compile_error();
                    quote!([(); #error])
                });
            hidden.extend(quote!(type __Connection = #connection;));
        }
        item.items.push(ImplItem::Verbatim(hidden));

        let errors = errors.into_iter().map(Error::into_compile_error);
        quote! {
            #(#errors)*
            #[allow(refining_impl_trait)]
            #item
        }
    }
}

impl Handler {
    fn connection(&self) -> Option<&TokenStream> {
        match self {
            Self::Sound(connection) => connection.as_ref(),
            Self::Faulty(_) | Self::Missing => None,
        }
    }

    fn error(&self) -> Option<Error> {
        match self {
            Self::Faulty(error) => Some(error.clone()),
            Self::Sound(_) | Self::Missing => None,
        }
    }
}

/// One for each rpc, in the table's order. The compiler reports missing and unknown functions.
fn handlers(table: &Table, item: &mut ItemImpl) -> Vec<Handler> {
    let functions = item.items.iter_mut().filter_map(|item| match item {
        ImplItem::Fn(function) => Some((function.sig.ident.unraw().to_string(), function)),
        _ => None,
    });
    let mut functions: HashMap<_, _> = functions.collect();
    let mut first_transactional = None;
    let handlers = table.rpcs.iter().map(|rpc| {
        let Some(function) = functions.remove(&rpc.function.unraw().to_string()) else {
            return Handler::Missing;
        };
        let connection = match check::handler(rpc, function) {
            Ok(referent) => referent.map(|ty| connection(rpc, &ty)),
            Err(error) => return Handler::Faulty(error),
        };
        if let (Kind::Transactional, Some(connection)) = (rpc.kind, &connection) {
            let spelling = connection.to_string();
            let (first, theirs) = first_transactional.get_or_insert_with(|| (rpc, spelling.clone()));
            if *theirs != spelling {
                check::same_connection(rpc, connection, first, function);
            }
        }
        if rpc.kind == Kind::Reserve {
            announce_attempt(function);
        }
        Handler::Sound(connection)
    });
    handlers.collect()
}

/// Tells the reservation that its handler has begun. A test may call the handler twice with one
/// reservation to play a retry, which must not be taken for a step name that is used twice.
fn announce_attempt(handler: &mut ImplItemFn) {
    let Some(FnArg::Typed(parameter)) = handler.sig.inputs.last() else { return };
    let Pat::Ident(PatIdent { ident: reservation, .. }) = &*parameter.pat else { return };
    let guard = Ident::new("_attempt", Span::mixed_site());
    let statement = parse_quote! {
        #[allow(clippy::used_underscore_binding)]
        let #guard = ::onceward::__private::enter_handler(#reservation);
    };
    check::prepend(handler, statement);
}

fn connection(rpc: &Rpc, referent: &Type) -> TokenStream {
    if rpc.kind == Kind::Reserve {
        quote_spanned!(referent.span()=> <#referent as ::onceward::__private::Reserved>::Connection)
    } else {
        referent.to_token_stream()
    }
}

fn no_connection(table: &Table, rpc: &Rpc, item: &ItemImpl) -> Error {
    let (service, function) = (&table.service, &rpc.function);
    let why = if table.default_stubs {
        format!(
            "a stub borrows its connection type from another transactional handler of `{service}`, and there is none"
        )
    } else {
        "this impl has no handler for it".to_owned()
    };
    Error::new_spanned(
        &item.self_ty,
        format!(
            "{rpc} is transactional, but {why}\n\
             fix: add `async fn {function}(&self, request: Request<..>, tx: &mut YourConnection)`"
        ),
    )
}

/// `#[async_trait]` above our attribute has already rewritten the handlers, past undoing.
fn already_boxed(item: &ItemImpl) -> Option<Error> {
    let boxed = item.items.iter().any(|item| match item {
        ImplItem::Fn(function) => {
            let mut lifetimes = function.sig.generics.lifetimes();
            lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait")
        }
        _ => false,
    });
    boxed.then(|| {
        Error::new_spanned(
            item.impl_token,
            "`#[onceward::service]` takes the place of `#[async_trait]`\nfix: remove `#[async_trait]` from this impl",
        )
    })
}
