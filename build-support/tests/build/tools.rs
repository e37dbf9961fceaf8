//! Working beside `protoc` and `buf`, with the `options.proto` that we export.

use std::fs;
use std::process::Command;

use crate::project::{Output, Project, SHOP};

fn shop() -> Project {
    let project = Project::new(SHOP);
    onceward_build::write_options_proto(project.root()).unwrap();
    project
}

fn run(project: &Project, command: &str) {
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).current_dir(project.root()).output();
    let output = output.expect("the tool should be on PATH");
    assert!(output.status.success(), "{command}: {output:?}");
}

fn build_set(project: &Project, command: &str) -> Result<Output, String> {
    run(project, command);
    project.outcome(project.builder().compile_descriptor_set(fs::read(project.path("set.binpb")).unwrap()))
}

const PROTOC: &str = "protoc --include_imports --include_source_info -o set.binpb api.proto";
const BUF: &str = "buf build -o set.binpb";

#[test]
#[ignore = "needs buf"]
fn options_proto_passes_buf_lint() {
    let project = shop().with("buf.yaml", "version: v2\nlint:\n  use: [STANDARD]\n");
    run(&project, "buf lint --path onceward");
}

#[test]
#[ignore = "needs buf and protoc"]
fn their_descriptor_sets_give_the_same_code_as_the_source() {
    let clean = Project::new(SHOP).build();
    for command in [
        PROTOC,
        "protoc --include_source_info -o set.binpb api.proto",
        BUF,
        "buf build --as-file-descriptor-set --exclude-imports -o set.binpb",
    ] {
        assert_eq!(build_set(&shop(), command), clean, "{command}");
    }
}

#[test]
#[ignore = "needs buf and protoc"]
fn a_mistake_in_their_descriptor_sets_has_a_place() {
    for (command, place) in
        [(PROTOC, "api.proto:22:5"), (BUF, "api.proto:22:5"), ("protoc -o set.binpb api.proto", "api.proto")]
    {
        let error = build_set(&shop().with("api.proto", SHOP.replace("1.5s", "1.5")), command).unwrap_err();
        assert!(error.contains(&format!("{place}: `timeout` is \"1.5\"")), "{command}: {error}");
    }
}

#[test]
#[ignore = "needs buf"]
fn an_editions_descriptor_set_is_refused() {
    let error = build_set(&Project::new(r#"edition = "2023"; message A {}"#), BUF).unwrap_err();
    assert!(error.contains("api.proto: protobuf editions are not supported"), "{error}");
}
