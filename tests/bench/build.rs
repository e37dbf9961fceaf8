//! Generates the services that are measured.

fn main() -> Result<(), onceward_build::Error> {
    onceward_build::configure().plain_servers().compile_protos(&["proto/bench/v1/bench.proto"], &["proto"])
}
