//! Compiles the shop's proto and its payment provider's, with the calls that a compensation may send.

fn main() -> Result<(), onceward_build::Error> {
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    onceward_build::configure()
        // With this, the console can show requests and replies.
        .file_descriptor_set_path(out.join("shop.binpb"))
        .outbox_calls()
        .compile_protos(&["proto/shop/v1/shop.proto", "proto/payments/v1/payments.proto"], &["proto"])
}
