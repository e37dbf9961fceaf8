//! Compiles the proto, and keeps its descriptors for server reflection.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    onceward_build::configure()
        .file_descriptor_set_path(std::env::var("OUT_DIR")? + "/ledger_descriptors.bin")
        .compile_protos(&["proto/ledger/v1/ledger.proto"], &["proto"])?;
    Ok(())
}
