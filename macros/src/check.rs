//! Checks one handler's parameters against its rpc.
//!
//! A faulty signature is patched to fit the trait, so that one mistake is one error and the body is
//! still checked.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Error, FnArg, ImplItemFn, Pat, PatIdent, Stmt, Type, parse_quote, parse_quote_spanned};

use crate::table::{Kind, Rpc};

/// `self` and the request.
const COMMON: usize = 2;

/// Returns the type behind the handler's `tx` or `reservation` reference, if its rpc calls for one.
pub(crate) fn handler(rpc: &Rpc, handler: &mut ImplItemFn) -> Result<Option<Type>, Error> {
    let inputs = &handler.sig.inputs;
    let extra: Vec<_> = inputs.iter().skip(COMMON).collect();
    let found = match (rpc.kind, &*extra) {
        (Kind::Unary | Kind::Stream | Kind::BestEffort, []) => return Ok(None),
        (Kind::Transactional, [only]) => referent(only, true),
        (Kind::Reserve, [only]) => referent(only, false),
        _ => None,
    };
    if found.is_some() {
        return Ok(found);
    }

    let culprit = match extra.last() {
        Some(parameter) => parameter.to_token_stream(),
        None => handler.sig.ident.to_token_stream(),
    };
    let error = Error::new_spanned(culprit, mismatch(rpc, extra.is_empty()));
    patch(rpc, handler);
    Err(error)
}

/// A service has one connection type, which `first`'s handler has set. This handler spells its own
/// differently, and only the compiler can tell an alias from another type. So the handler takes the
/// service's type and converts it, through a trait whose absence names both rpcs. The parameter
/// keeps its name, by which an attribute such as `#[instrument(skip(tx))]` knows it.
pub(crate) fn same_connection(rpc: &Rpc, connection: &TokenStream, first: &Rpc, handler: &mut ImplItemFn) {
    let Some(FnArg::Typed(parameter)) = handler.sig.inputs.last_mut() else {
        return;
    };
    let escape = |rpc: &Rpc| rpc.to_string().replace('{', "{{").replace('}', "}}");
    let message = format!(
        "the handler of {} takes `{{C}}`, but that of {} takes `{{Self}}`",
        escape(rpc),
        escape(first)
    );
    let (pattern, written) = (&parameter.pat, &parameter.ty);
    let span = written.span();
    let (name, argument) = match &**pattern {
        Pat::Ident(PatIdent { ident, by_ref: None, subpat: None, .. }) => {
            (quote!(#ident), Some(quote!((#ident))))
        }
        Pat::Wild(_) => (quote!(_), None),
        _ => return,
    };
    // With no name there is nothing to convert, and naming the function is check enough.
    let annotation = argument.is_some().then(|| quote!(: #written));
    let attributes = &parameter.attrs;
    let conversion = parse_quote_spanned! {span=>
        #[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
        #(#attributes)*
        let #pattern #annotation = {
            #[diagnostic::on_unimplemented(
                message = #message,
                label = "a runtime has one database",
                note = "give every transactional handler the runtime's connection type"
            )]
            trait SameConnection<C> {
                fn same(&mut self) -> &mut C;
            }
            impl<C> SameConnection<C> for C {
                fn same(&mut self) -> &mut C {
                    self
                }
            }
            <Self::__Connection as SameConnection<#connection>>::same #argument
        };
    };
    *parameter = parse_quote_spanned!(span=> #name: &mut Self::__Connection);
    prepend(handler, conversion);
}

/// Adds a first statement to the handler. It goes after any leading items, where clippy wants them.
pub(crate) fn prepend(handler: &mut ImplItemFn, statement: Stmt) {
    let statements = &mut handler.block.stmts;
    let items = statements.iter().take_while(|statement| matches!(statement, Stmt::Item(_))).count();
    statements.insert(items, statement);
}

/// What a parameter's type refers to, if it is that sort of reference.
fn referent(parameter: &FnArg, mutable: bool) -> Option<Type> {
    let FnArg::Typed(parameter) = parameter else {
        return None;
    };
    let mut ty = &*parameter.ty;
    loop {
        ty = match ty {
            // A type that came through a `macro_rules!` is in an invisible group.
            Type::Group(group) => &group.elem,
            Type::Paren(paren) => &paren.elem,
            Type::Reference(reference) if reference.mutability.is_some() == mutable => {
                return Some((*reference.elem).clone());
            }
            _ => return None,
        };
    }
}

fn mismatch(rpc: &Rpc, absent: bool) -> String {
    let verb = if absent { "add" } else { "take only" };
    match rpc.kind {
        Kind::Transactional => format!(
            "{rpc} is transactional, so its handler takes the transaction that its writes commit in\n\
             fix: {verb} `tx: &mut YourConnection` after the request"
        ),
        Kind::Reserve => format!(
            "{rpc} is in MODE_RESERVE, so its handler takes the reservation\n\
             fix: {verb} `reservation: &Reservation` after the request, or `&Reservation<YourConnection>` to run steps"
        ),
        Kind::BestEffort => format!(
            "{rpc} is in MODE_BEST_EFFORT, so its handler gets no transaction and no reservation\n\
             fix: remove this parameter, or choose another `mode` in the proto"
        ),
        Kind::Unary => format!(
            "{rpc} is not idempotent, so its handler gets no transaction and no reservation\n\
             fix: remove this parameter, or add `option (onceward.v1.method).idempotent = true;` to the rpc"
        ),
        Kind::Stream => format!(
            "{rpc} streams, so its handler gets no transaction and no reservation\n\
             fix: remove this parameter"
        ),
    }
}

/// Turns the parameters after the request into locals, and adds the one that the trait expects.
fn patch(rpc: &Rpc, handler: &mut ImplItemFn) {
    let inputs = &mut handler.sig.inputs;
    let mut kept: Vec<_> = std::mem::take(inputs).into_iter().collect();
    for parameter in kept.split_off(COMMON.min(kept.len())) {
        if let FnArg::Typed(syn::PatType { pat, ty, .. }) = parameter {
            let local = parse_quote! {
                #[allow(unused_variables)]
                let #pat: #ty = ::core::option::Option::None.unwrap();
            };
            handler.block.stmts.insert(0, local);
        }
    }
    inputs.extend(kept);
    let connection = rpc.connection();
    match rpc.kind {
        Kind::Transactional => inputs.push(parse_quote!(_: &mut Self::#connection)),
        Kind::Reserve => inputs.push(parse_quote!(_: &::onceward::Reservation<Self::#connection>)),
        Kind::Unary | Kind::Stream | Kind::BestEffort => {}
    }
}
