//! Boxes the handlers that call themselves, directly or through each other.
//!
//! Under `#[async_trait]` every handler is boxed, so that just works. A plain `async fn` would be a
//! future that holds itself.

use std::collections::{HashMap, HashSet};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{ImplItem, ImplItemFn, ItemImpl, ReturnType, parse_quote};

pub(crate) fn box_cycles(item: &mut ItemImpl) {
    let handlers = item
        .items
        .iter_mut()
        .filter_map(|item| if let ImplItem::Fn(handler) = item { Some(handler) } else { None });
    let handlers: Vec<_> = handlers.filter(|handler| handler.sig.asyncness.is_some()).collect();
    let calls: HashMap<_, _> = handlers
        .iter()
        .map(|handler| (handler.sig.ident.to_string(), calls_on_self(handler.block.to_token_stream())))
        .collect();
    for handler in handlers {
        let name = handler.sig.ident.to_string();
        let (mut reached, mut pending) = (HashSet::new(), vec![&name]);
        while let Some(caller) = pending.pop() {
            pending.extend(calls.get(caller).into_iter().flatten().filter(|callee| reached.insert(*callee)));
        }
        if reached.contains(&name) {
            box_body(handler);
        }
    }
}

/// Each `name` in `self.name(..)` or `Self::name(..)`.
fn calls_on_self(tokens: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut names = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let TokenTree::Group(group) = token else { continue };
        if let [.., TokenTree::Ident(on), TokenTree::Punct(_), TokenTree::Ident(name)]
        | [.., TokenTree::Ident(on), TokenTree::Punct(_), TokenTree::Punct(_), TokenTree::Ident(name)] =
            &tokens[..index]
            && (on == "self" || on == "Self")
        {
            names.push(name.to_string());
        }
        names.extend(calls_on_self(group.stream()));
    }
    names
}

/// The signature comes to say `Send`. Otherwise the compiler would look for that in the body, and to
/// check the body it would need the signature.
fn box_body(handler: &mut ImplItemFn) {
    let (ReturnType::Type(_, output), statements) = (&handler.sig.output, &handler.block.stmts) else {
        return;
    };
    // The `if` never holds. It tells `?` and `return` in the block what type to give.
    handler.block = parse_quote!({
        async move {
            ::std::boxed::Box::pin(async move {
                if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#output> {
                    return output;
                }
                #(#statements)*
            })
            .await
        }
    });
    handler.sig.output =
        parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    handler.sig.asyncness = None;
    handler.attrs.push(parse_quote!(#[allow(clippy::manual_async_fn, clippy::items_after_statements)]));
}
