//! Compiles the shop's proto and its payment provider's, with the calls that a compensation may send.

fn main() -> Result<(), onceward_build::Error> {
    onceward_build::configure()
        .outbox_calls()
        .compile_protos(&["proto/shop/v1/shop.proto", "proto/payments/v1/payments.proto"], &["proto"])
}
