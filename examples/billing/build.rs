//! Compiles the notifier's proto, with the calls that the outbox may send.

fn main() -> Result<(), onceward_build::Error> {
    onceward_build::configure()
        .outbox_calls()
        .compile_protos(&["proto/notifier/v1/notifier.proto"], &["proto"])
}
