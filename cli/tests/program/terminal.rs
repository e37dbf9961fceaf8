//! Escaping, confirmation and pipes.

use std::{fs::File, io::Write, process::Stdio};

use crate::support::*;

/// ESC, the C1 control CSI, a right-to-left override, DEL, a tag character and a line break.
const CONTROLS: &str = "\u{1b}[2J\u{9b}\u{202e}\u{7f}\u{e0041}\ncafé";

#[tokio::test(flavor = "multi_thread")]
async fn callers_text_is_escaped_in_tables_prompts_and_json() {
    let (database, node, program) = sqlite().await;
    let error = tonic::Status::not_found(CONTROLS);
    let failing = Call::to(STEPS).key(CONTROLS).doing([step(CONTROLS, []), fail(error)]);
    node.send(&failing).await.unwrap_err();
    node.send(&Call::to(TRANSACT).key("key").doing([note(CONTROLS)])).await.unwrap();
    for table in ["onceward_records", "onceward_recovery"] {
        database.execute(&format!("UPDATE {table} SET tenant = '{CONTROLS}'")).await;
    }
    let parked = program.column("calls list --state parked", "id").await.remove(0);
    let completed = program.column("calls list --state completed", "id").await.remove(0);
    let set = descriptor_set();
    let show_reply = format!("calls show {completed} --descriptor-set {}", set.path().display());

    for line in [
        "calls list",
        &format!("calls show {parked}"),
        &show_reply,
        &format!("calls forget {parked} --force"),
    ] {
        for format in [&[][..], &["--json"]] {
            let Run { stdout, stderr, .. } = program.run_with(line, format).await;
            let text = stdout + &stderr;
            assert!(text.contains(r"\ncafé"), "{text}");
            assert!(text.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é')), "{text:?}");
        }
    }
    assert_eq!(program.json(&show_reply).await["reply"]["content"], json!({ "notes": [CONTROLS] }));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_terminal_a_change_needs_yes() {
    let (_database, node, program) = sqlite().await;
    let call = park(&node, "key").await;
    for command in ["resume", "compensate", "forget --force"] {
        program.run(&format!("calls {command} {call}")).await.fails("pass --yes");
    }
    assert_eq!(program.column("calls list", "state").await, ["parked"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs util-linux's script"]
async fn at_a_terminal_a_change_needs_the_answer_yes() {
    let (database, node, program) = sqlite().await;
    let line = format!("'{PROGRAM}' calls compensate {}", park(&node, "key").await);
    for (answer, code, state) in [("", 1, "parked"), ("n", 1, "parked"), ("y", 0, "compensating")] {
        let mut typed = tempfile::NamedTempFile::new().unwrap();
        writeln!(typed, "{answer}").unwrap();
        let mut script = tokio::process::Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).env("DATABASE_URL", database.url());
        let run = Run::of(script.stdin(File::open(&typed).unwrap())).await;
        assert!(run.code == Some(code) && run.stdout.contains("Go ahead? [y/N]"), "{run:#?}");
        assert_eq!(program.column("calls list", "state").await, [state]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_pipe_changes_no_exit_code() {
    let (_database, node, program) = sqlite().await;
    park(&node, "key").await;
    for (line, code) in [("calls list", 0), ("--help", 0), ("status --max parked=0", 3), ("nonsense", 2)] {
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        let mut command = program.command();
        let status = command.args(line.split(' ')).stdout(closed()).stderr(closed()).status();
        assert_eq!(soon("the program ends", status).await.unwrap().code(), Some(code), "{line}");
    }
}
