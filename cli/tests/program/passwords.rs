//! No message holds a password, wherever it was typed.

use crate::support::*;

#[track_caller]
fn assert_hidden(run: &Run) {
    assert!(!format!("{run:?}").contains("hunter"), "{run:#?}");
}

#[tokio::test]
async fn not_from_a_url_that_fails() {
    let ((_socket, port), folder) = (closed_port(), tempfile::tempdir().unwrap());
    for url in [
        format!("postgres://app:hunter2@127.0.0.1:{port}/db"),
        format!("postgres://app@127.0.0.1:{port}/db?password=hunter2"),
        format!("postgres://app@127.0.0.1:{port}/db?password=hunter2&hunter3=x&sslmode=hunter4"),
        format!("mysql://app:hunter2@127.0.0.1:{port}/db"),
        format!("mysql://app@127.0.0.1:{port}/db?password=hunter2"),
        format!("mariadb://app:hunter2/x@127.0.0.1:{port}/db"),
        format!("postgress://app:hunter2@127.0.0.1:{port}/db"),
        format!("app:hunter2@127.0.0.1:{port}"),
        format!("host=127.0.0.1 port={port} user=app password=hunter2"),
        format!("host=127.0.0.1 port={port} user=app password='hunter2 hunter3"),
        format!("Server=127.0.0.1;Port={port};Pwd=hunter2"),
    ] {
        let run = Run::of(Program(url).command().args(["migrate", "--yes"]).current_dir(&folder)).await;
        run.fails("error: ");
        assert_hidden(&run);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "a URL was taken for a SQLite file");
}

#[tokio::test]
async fn not_from_help_or_a_misplaced_argument() {
    let (_socket, port) = closed_port();
    let url = format!("postgres://app:hunter2@127.0.0.1:{port}/db");
    let program = Program(url.clone());
    let help = program.run("status --help").await;
    assert_hidden(&help);
    assert!(help.succeeds().contains("DATABASE_URL"));

    for line in [
        "URL status",
        "status URL",
        "status --database-urlURL",
        "status --databse-url=URL",
        "status --json=URL",
        "status --max URL",
        "calls show URL",
        "calls show --database-urlURL",
        "calls list --state URL",
        "calls show --once a --key b --descriptor-set URL",
        "status --root-certificate URL",
        "--database-url user=app password=hunter2 status",
    ] {
        let run = program.run(&line.replace("URL", &url)).await;
        assert!(matches!(run.code, Some(1 | 2)), "{run:#?}");
        assert_hidden(&run);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn not_when_the_server_quotes_it() {
    let database = Database::new(Engine::Postgres).await;
    let run = Program(format!("{}&password=hunter2", database.url())).run("status").await;
    run.fails("does not exist");
    assert_hidden(&run);
}
