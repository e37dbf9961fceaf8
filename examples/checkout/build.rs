//! Compiles the shop's proto and its payment provider's.

fn main() -> Result<(), onceward_build::Error> {
    onceward_build::configure()
        .deny_warnings()
        .compile_protos(&["proto/shop/v1/shop.proto", "proto/payments/v1/payments.proto"], &["proto"])
}
