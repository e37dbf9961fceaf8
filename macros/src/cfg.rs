//! Settles the `cfg` attributes on an impl's handlers and on their parameters.
//!
//! A macro sees both of two twin handlers, and cannot tell which one is compiled. So it hands the impl
//! to itself twice more, once under `#[cfg(condition)]` and once under its opposite, each time with
//! that condition settled. The compiler expands only one of the two, until no condition is left.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, ImplItem, ItemImpl, Meta, Token};

/// The first condition that a handler or a parameter is compiled under.
pub(crate) fn first_condition(item: &ItemImpl) -> Option<TokenStream> {
    let handlers = item
        .items
        .iter()
        .filter_map(|item| if let ImplItem::Fn(handler) = item { Some(handler) } else { None });
    let mut attributes = handlers.flat_map(|handler| {
        let of_parameters = handler.sig.inputs.iter().flat_map(|parameter| match parameter {
            FnArg::Receiver(receiver) => &receiver.attrs,
            FnArg::Typed(typed) => &typed.attrs,
        });
        handler.attrs.iter().chain(of_parameters)
    });
    attributes.find_map(|attribute| condition(&attribute.meta))
}

/// The impl as it is when `condition` `holds`, or when it does not.
pub(crate) fn settle(mut item: ItemImpl, condition: &TokenStream, holds: bool) -> ItemImpl {
    let settled = condition.to_string();
    let stays = |attributes: &mut Vec<Attribute>| {
        let is_settled = |attribute: &Attribute| {
            self::condition(&attribute.meta).is_some_and(|it| it.to_string() == settled)
        };
        if !holds && attributes.iter().any(is_settled) {
            return false;
        }
        attributes.retain_mut(|attribute| !is_settled(attribute) || remove_cfgs(&mut attribute.meta));
        true
    };
    item.items.retain_mut(|item| {
        let ImplItem::Fn(handler) = item else { return true };
        let parameters = std::mem::take(&mut handler.sig.inputs).into_iter().filter_map(|mut parameter| {
            let attributes = match &mut parameter {
                FnArg::Receiver(receiver) => &mut receiver.attrs,
                FnArg::Typed(typed) => &mut typed.attrs,
            };
            stays(attributes).then_some(parameter)
        });
        handler.sig.inputs = parameters.collect();
        stays(&mut handler.attrs)
    });
    item
}

/// What must hold for the thing with this attribute to be compiled, if the attribute has a say.
fn condition(attribute: &Meta) -> Option<TokenStream> {
    if let Meta::List(list) = attribute
        && list.path.is_ident("cfg")
    {
        return Some(list.tokens.clone());
    }
    let (when, inner) = cfg_attr(attribute)?;
    let conditions: Vec<_> = inner.iter().filter_map(condition).collect();
    (!conditions.is_empty()).then(|| quote!(any(not(#when), all(#(#conditions),*))))
}

/// Takes each `cfg` out of a `cfg_attr`. Returns whether anything is left of the attribute.
fn remove_cfgs(attribute: &mut Meta) -> bool {
    let (Some((when, mut inner)), Meta::List(list)) = (cfg_attr(attribute), &mut *attribute) else {
        return !attribute.path().is_ident("cfg");
    };
    inner.retain_mut(remove_cfgs);
    list.tokens = quote!(#when, #(#inner),*);
    !inner.is_empty()
}

/// The condition and the attributes of a `cfg_attr`.
fn cfg_attr(attribute: &Meta) -> Option<(TokenStream, Vec<Meta>)> {
    let list = attribute.require_list().ok().filter(|list| list.path.is_ident("cfg_attr"))?;
    // The condition may be `true` or `false`, which is no `Meta`.
    let mut tokens = list.tokens.clone().into_iter();
    let when = tokens.by_ref().take_while(|token| token.to_token_stream().to_string() != ",").collect();
    let inner =
        syn::parse::Parser::parse2(Punctuated::<Meta, Token![,]>::parse_terminated, tokens.collect()).ok()?;
    Some((when, inner.into_iter().collect()))
}
