//! Every Rust snippet under `docs/` is a doctest of this crate, with the examples' protos to hand.
//! `.ci/install` builds and runs the README's.

#![allow(missing_docs, clippy::pedantic)]

pub mod ledger {
    tonic::include_proto!("ledger.v1");
}

pub mod payments {
    tonic::include_proto!("payments.v1");
}

pub mod shop {
    tonic::include_proto!("shop.v1");
}

#[cfg(doctest)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
