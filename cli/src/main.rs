//! The `onceward` program.

#[tokio::main(worker_threads = 1)]
async fn main() -> std::process::ExitCode {
    onceward_cli::run(std::env::args_os()).await
}
