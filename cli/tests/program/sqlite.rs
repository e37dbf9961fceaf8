//! The URLs with which a service opens a SQLite file.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_form_of_url_names_the_file() {
    let (database, node, _) = sqlite().await;
    park(&node, "key").await;
    let path = database.url();
    for url in [
        format!("sqlite:{path}?cache=shared&mode=rwc"),
        format!("file://{path}?vfs=unix"),
        format!("file://localhost{path}"),
        format!("file:{path}#fragment"),
    ] {
        assert_eq!(Program(url).column("calls list", "key").await, ["key"]);
    }
    Program(format!("file:{path}?mode=memory")).run("status").await.fails("must be a file");
    Program(format!("file:{path}?vfs=custom")).run("status").await.fails("vfs is one of SQLite's own");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_url_changes_nothing() {
    let (database, node, _) = sqlite().await;
    let call = park(&node, "key").await;
    let program = Program(format!("sqlite://{}?mode=ro", database.url()));
    program.run(&format!("calls forget {call} --yes --force")).await.fails("readonly");
    program.run("migrate --yes").await.fails("mode=ro allows no change");
    assert_eq!(program.column("calls list", "key").await, ["key"]);
    Program(format!("file:{}?mode=readonly", database.url()))
        .run("status")
        .await
        .fails("must be ro, rw or rwc");
}
