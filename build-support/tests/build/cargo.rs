//! What a build tells Cargo, and what it leaves alone.

use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

use crate::project::{Project, SHOP};

const ROOT: &str = "ONCEWARD_TEST_PROJECT";

/// Runs the calling test again as the project's build script. Returns its `cargo:` lines, or `None`
/// in that second run.
fn instructions(project: &Project) -> Option<Vec<String>> {
    if let Some(root) = env::var_os(ROOT) {
        onceward_build::compile_protos(&["api.proto"], &[root]).unwrap();
        return None;
    }
    let stdout = run_again(&mut Command::new(env::current_exe().unwrap()), project);
    Some(stdout.lines().filter_map(|line| line.strip_prefix("cargo:")).map(str::to_owned).collect())
}

/// Runs the calling test in `project`'s folder, and returns what it printed less that folder's path.
fn run_again(this_program: &mut Command, project: &Project) -> String {
    let thread = std::thread::current();
    let output = this_program
        .args(["--exact", thread.name().unwrap(), "--nocapture", "--quiet"])
        .envs([(ROOT, project.root()), ("OUT_DIR", &project.path("out"))])
        .current_dir(project.root())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().replace(&format!("{}/", project.root().display()), "")
}

/// A built-in file is not on disk, and naming it would rebuild every time.
#[test]
fn every_file_that_was_read_triggers_a_rebuild_and_no_other() {
    let project = Project::new(SHOP.replace("shop.v1;", r#"shop.v1; import "a/near.proto";"#))
        .with("a/near.proto", r#"import "b/far away.proto"; import "google/protobuf/any.proto";"#)
        .with("b/far away.proto", "")
        .with("unused.proto", "");
    let Some(lines) = instructions(&project) else { return };
    let files = ["b/far away.proto", "a/near.proto", "api.proto"];
    assert_eq!(lines, files.map(|file| format!("rerun-if-changed={file}")));
}

#[test]
fn a_second_build_touches_no_file() {
    let project = Project::new(SHOP);
    let build = || {
        onceward_build::write_options_proto(project.root()).unwrap();
        project.build_with(project.builder().file_descriptor_set_path(project.path("set.binpb"))).unwrap();
    };
    build();
    let files = [
        "out/shop.v1.rs",
        "out/shop.v1.Orders.service_config.json",
        "set.binpb",
        "onceward/v1/options.proto",
    ];
    let files = files.map(|name| project.path(name));
    for path in &files {
        fs::File::options().write(true).open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    build();
    for path in &files {
        assert_eq!(
            fs::metadata(path).unwrap().modified().unwrap(),
            SystemTime::UNIX_EPOCH,
            "{}",
            path.display()
        );
    }
}

/// As `protoc` does under `tonic-prost-build`, which drops the paths that do not exist.
#[test]
fn with_no_include_path_imports_are_found_from_the_crates_folder_and_protoc_include() {
    if env::var_os(ROOT).is_some() {
        for includes in [&[][..], &["absent"]] {
            onceward_build::compile_protos(&["proto/shop.proto"], includes).unwrap();
        }
        return;
    }
    let project = Project::new("")
        .with(
            "proto/shop.proto",
            SHOP.replace("shop.v1;", r#"shop.v1; import "proto/near.proto"; import "far.proto";"#),
        )
        .with("proto/near.proto", "")
        .with("system/far.proto", "");
    run_again(
        Command::new(env::current_exe().unwrap()).env("PROTOC_INCLUDE", project.path("system")),
        &project,
    );
    assert!(project.output()["shop.v1.rs"].contains("proto/shop.proto:12"));
}
