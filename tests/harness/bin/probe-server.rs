//! The probe service as a process of its own. `Probe::spawn` runs it.

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    onceward_tests::probe::serve_as_child().await
}
