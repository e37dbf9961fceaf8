//! Each program in `ui` must fail to compile, with the errors in the `.stderr` file beside it. With
//! `ONCEWARD_BLESS=1`, the test writes those files instead.
//!
//! trybuild does the same, but first builds every dependency again in a target folder of its own,
//! which takes minutes. This gives rustc the libraries that the test itself was built from.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// This package, within the workspace.
const PACKAGE: &str = "tests/codegen/";

/// The cases, within this package.
const CASES: &str = "tests/codegen/ui";

/// The crates that a case may name.
const CRATES: [&str; 6] = ["diesel", "diesel_async", "onceward", "onceward_codegen_tests", "sqlx", "tonic"];

#[test]
fn mistakes_do_not_compile() {
    let libraries = libraries();
    let files = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files.filter(|path| path.extension() == Some("rs".as_ref())).collect();
    assert!(!cases.is_empty());

    let mut changed = Vec::new();
    for case in cases {
        let (actual, snapshot) = (errors(&case, &libraries), case.with_extension("stderr"));
        let expected = fs::read_to_string(&snapshot).unwrap_or_default();
        if env::var_os("ONCEWARD_BLESS").is_some() {
            fs::write(snapshot, actual).unwrap();
        } else if without_implementors(&actual) != without_implementors(&expected) {
            println!("==== {} expects\n{expected}\n==== but rustc says\n{actual}", snapshot.display());
            changed.push(snapshot);
        }
    }
    assert!(changed.is_empty(), "the errors differ from {changed:#?}: ONCEWARD_BLESS=1 accepts them");
}

/// Asks cargo where each of [`CRATES`] is. After `cargo test --workspace` it has nothing to build.
fn libraries() -> Vec<(String, PathBuf)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--workspace", "--test=codegen", "--no-run", "--message-format=json"]);
    // Cargo has set these for this test. Some build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let library = |message: Value| {
        let name = message["target"]["name"].as_str().filter(|name| CRATES.contains(name))?;
        Some((name.to_owned(), message["filenames"][0].as_str()?.into()))
    };
    json_lines(&output.stdout).filter_map(library).collect()
}

/// What rustc says of `case`, which must not compile.
fn errors(case: &Path, libraries: &[(String, PathBuf)]) -> String {
    let out = tempfile::tempdir().unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    // The libraries name their sources relative to the workspace, and rustc quotes from those.
    rustc.current_dir("../..").arg(Path::new(PACKAGE).join(case)).arg("--out-dir").arg(out.path());
    rustc.args(["--edition=2024", "--emit=metadata", "--allow=dead_code"]);
    rustc.args(["--error-format=json", "--verbose", "--diagnostic-width=140"]);
    for (name, path) in libraries {
        rustc.arg(format!("--extern={name}={}", path.display()));
        rustc.arg(format!("-Ldependency={}", path.parent().unwrap().display()));
    }
    let output = rustc.output().unwrap();
    assert!(!output.status.success(), "{} compiles", case.display());

    let diagnostics = json_lines(&output.stderr).filter_map(|diagnostic| {
        let text = diagnostic["rendered"].as_str()?;
        let is_summary = diagnostic["level"] == "failure-note" || text.starts_with("error: aborting due to");
        (!is_summary).then(|| narrow_gutter(&hide_foreign_positions(text.trim_end())))
    });
    diagnostics.collect::<Vec<_>>().join("\n")
}

fn json_lines(output: &[u8]) -> impl Iterator<Item = Value> {
    serde_json::Deserializer::from_slice(output).into_iter().map(Result::unwrap)
}

/// Splits a line such as `  --> src/lib.rs:3:1` into its arrow and its position.
fn location(line: &str) -> Option<(&str, &str)> {
    let position = ["--> ", "::: "].iter().find_map(|arrow| line.trim_start().strip_prefix(arrow))?;
    Some((line.strip_suffix(position)?, position))
}

/// The line number in the gutter of a line that quotes source code, or else nothing.
fn line_number(line: &str) -> &str {
    line.trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
}

/// Takes out the folders and the line numbers of files other than the case, so that an edit to the
/// runtime, or another checkout, changes no snapshot.
fn hide_foreign_positions(diagnostic: &str) -> Vec<String> {
    let mut is_foreign = false;
    let hide = |line: &str| {
        if let Some((arrow, position)) = location(line) {
            let in_case = position.strip_prefix(PACKAGE);
            is_foreign = in_case.is_none();
            return format!("{arrow}{}", in_case.map_or_else(|| foreign_file(position), str::to_owned));
        }
        // A suggestion for the case itself may follow with no location of its own.
        is_foreign &= !line.starts_with("help:");
        let number = if is_foreign { line_number(line) } else { "" };
        line.replacen(number, &" ".repeat(number.len()), 1)
    };
    diagnostic.lines().map(hide).collect()
}

fn foreign_file(position: &str) -> String {
    let file = position.rsplitn(3, ':').last().unwrap();
    match file.strip_prefix(env!("OUT_DIR")) {
        Some(generated) => format!("$OUT_DIR[onceward-codegen-tests]{generated}"),
        None => format!("$WORKSPACE/{file}"),
    }
}

/// Makes the gutter only as wide as the line numbers that are left in it.
fn narrow_gutter(lines: &[String]) -> String {
    let heading = lines.iter().take_while(|line| location(line).is_none()).count();
    let (heading, body) = lines.split_at(heading);
    let width = body.first().map_or(0, |arrow| arrow.len() - arrow.trim_start().len());
    let needed = body.iter().map(|line| line_number(line).len()).fold(1, usize::max);
    let excess = " ".repeat(width.saturating_sub(needed));
    let body = body.iter().map(|line| line.strip_prefix(&excess).unwrap_or(line));
    heading.iter().map(String::as_str).chain(body).flat_map(|line| [line, "\n"]).collect()
}

/// Leaves out rustc's lists of the types that do implement a trait, and its notes on the macros that
/// wrote them. Those vary with the features of onceward that the workspace turns on.
fn without_implementors(errors: &str) -> Vec<&str> {
    let mut in_list = false;
    let keep = |line: &&str| {
        in_list = line.starts_with("help: the following other types implement")
            || in_list && line.starts_with([' ', '.']);
        !in_list && !line.contains("this error originates in the macro")
    };
    errors.lines().filter(keep).collect()
}
