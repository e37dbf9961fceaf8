//! The demo checks what it shows, so running it is the test.

use std::process::Command;

#[test]
fn the_demo_passes_its_own_checks() {
    let output = Command::new(env!("CARGO_BIN_EXE_checkout")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn with_one_argument_it_serves_a_console_that_has_work_for_an_operator() {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

    let folder = tempfile::tempdir().unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_checkout"));
    command
        .arg("console")
        .env("TMPDIR", folder.path())
        .stdout(std::process::Stdio::piped())
        .kill_on_drop(true);
    let mut demo = command.spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap();
    let url = lines.next_line().await.unwrap().unwrap();
    let (host, token) = url.trim_start_matches("http://").split_once('/').unwrap();

    let shows_stuck_work = async {
        let mut page = String::new();
        while !(page.contains("Parked calls") && page.contains("Dead letters")) {
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            let mut stream = tokio::net::TcpStream::connect(host).await.unwrap();
            stream
                .write_all(format!("GET /{token}overview HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())
                .await
                .unwrap();
            stream.read_to_string(&mut page).await.unwrap();
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(100), shows_stuck_work).await.unwrap();
}
