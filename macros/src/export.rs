//! The two ends of the callback that carries a service's table to its impl, across crates.

use std::sync::atomic::{AtomicUsize, Ordering};

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, ItemImpl};

pub(crate) struct Export {
    name: Ident,
    table: TokenStream,
}

impl Parse for Export {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        Ok(Self { name: input.parse()?, table: input.parse()? })
    }
}

impl Export {
    pub fn define(self) -> TokenStream {
        // Exported macros share the crate's root, and a package may be included more than once.
        static EXPORTED: AtomicUsize = AtomicUsize::new(0);
        let Self { name, table } = self;
        let unique = format_ident!("__onceward_{name}_{}", EXPORTED.fetch_add(1, Ordering::Relaxed));
        quote! {
            #[doc(hidden)]
            #[macro_export]
            macro_rules! #unique {
                ($($item:tt)*) => { ::onceward::__private::expand_service! { { #table } $($item)* } };
            }
            #[doc(hidden)]
            pub use #unique as #name;
        }
    }
}

/// Hands an impl to the callback that has its trait's name.
pub(crate) fn call_back(arguments: &TokenStream, item: TokenStream) -> TokenStream {
    let unexpected = (!arguments.is_empty()).then(|| {
        Error::new_spanned(
            arguments,
            "`#[onceward::service]` takes no arguments: the policy is written in the proto",
        )
        .into_compile_error()
    });
    match syn::parse2(item.clone()) {
        Ok(ItemImpl { trait_: Some((mut callback, _)), .. }) => {
            for segment in &mut callback.segments {
                segment.arguments = syn::PathArguments::None;
            }
            quote!(#unexpected #callback! { #item })
        }
        // The compiler has its own, better, words for broken syntax.
        Err(_) if syn::parse2::<syn::Item>(item.clone()).is_err() => item,
        _ => quote! {
            ::core::compile_error!("`#[onceward::service]` goes on `impl YourService for YourType`");
            #item
        },
    }
}
