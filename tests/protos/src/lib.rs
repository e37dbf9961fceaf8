//! Generated code for the tests. It is a crate apart from the impls, as users' often is.

#![allow(missing_docs, clippy::pedantic)]

pub mod faults {
    tonic::include_proto!("faults.v1");
}

pub mod fingerprint {
    tonic::include_proto!("fingerprint.v1");

    pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fingerprint.binpb"));
}

pub mod gallery {
    tonic::include_proto!("gallery.v1");
}

pub mod hotel {
    tonic::include_proto!("hotel.v1");
}

/// [`hotel`] with `version = {current: 2 oldest: 1}`.
pub mod second_hotel {
    include!(concat!(env!("OUT_DIR"), "/second/hotel.v1.rs"));
}

pub mod probe {
    tonic::include_proto!("probe.v1");

    pub const BANK_SERVICE_CONFIG: &str =
        include_str!(concat!(env!("OUT_DIR"), "/probe.v1.BankService.service_config.json"));
}

/// A later release of [`probe`].
pub mod next {
    include!(concat!(env!("OUT_DIR"), "/next/probe.v1.rs"));
}

/// [`probe`] with `recovery` on `Steps`, `StepsBrief`, `StepsStrict` and `ReserveWaiting`. Each has three attempts.
/// `StepsStrict` is resumed after an hour, and the others after 100 ms.
pub mod recovering {
    include!(concat!(env!("OUT_DIR"), "/recovering/probe.v1.rs"));
}

pub mod timing {
    tonic::include_proto!("timing.v1");
}
