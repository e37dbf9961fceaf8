//! `{service}_calls`: a function for each rpc that the outbox may send. An rpc that is unsafe to repeat has none.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::Probe;
use super::names::{Names, Rpc};

pub(super) fn module(names: &Names) -> TokenStream {
    let module = names.calls_module();
    let docs = format!(" The calls of `{}` that are safe to send through the outbox.", names.model.name);
    let functions = names.rpcs.iter().filter(|rpc| rpc.model.is_sendable()).map(|rpc| {
        let (Rpc { function, request, docs, .. }, method) = (rpc, names.method(rpc));
        let deprecated = rpc.prost.options.deprecated().then(|| quote!(#[deprecated]));
        let may_set_key_field = rpc.model.dedup.as_ref().is_some_and(|dedup| dedup.may_set_key_field);
        quote! {
            #docs
            #deprecated
            pub fn #function(request: #request) -> ::onceward::Outgoing {
                ::onceward::__private::outgoing(#method, request, #may_set_key_field)
            }
        }
    });
    quote! {
        #[doc = #docs]
        pub mod #module {
            #![allow(dead_code, deprecated, missing_docs)]

            ::onceward::__private::require_outbox!(
                "`outbox_calls()` in build.rs needs onceward's feature `outbox`: turn it on in Cargo.toml"
            );

            #(#functions)*
        }
    }
}

/// Goes in the module of tonic's client, whose field is private.
pub(super) fn relay_client(names: &Names, prost: &prost_build::Service, probe: &Probe) -> TokenStream {
    let (client, service) = (format_ident!("{}Client", names.service), &names.model.name);
    let path = format!("/{}/", if probe.omits_package { &prost.proto_name } else { service });
    quote! {
        impl<T> ::onceward::RelayClient for #client<T> {
            type Inner = T;

            const SERVICE: &'static str = #service;
            const PATH: &'static str = #path;

            fn into_grpc(self) -> tonic::client::Grpc<T> {
                self.inner
            }
        }
    }
}
