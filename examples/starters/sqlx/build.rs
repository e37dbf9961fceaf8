fn main() -> Result<(), onceward_build::Error> {
    onceward_build::compile_protos(&["proto/wallet.proto"], &["proto"])
}
