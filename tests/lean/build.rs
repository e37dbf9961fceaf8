//! Generates the one service that the tests call.

fn main() -> Result<(), onceward_build::Error> {
    onceward_build::configure().compile_protos(&["proto/lean.proto"], &["proto"])
}
