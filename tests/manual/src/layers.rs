//! Holds the runtime's imports to the diagram of layers in `ARCHITECTURE.md`, and its logging to one rule.

use std::{fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};

const SOURCE: &str = "../../runtime/src";

/// Names that only these folders and files may use.
const CONFINED: &[(&[&str], &[&str])] = &[
    (&["diesel", "diesel_async", "tokio_postgres", "deadpool", "bb8", "sqlx", "sqlx_core"], &["db/driver/"]),
    (
        &["Request", "Response"],
        &["grpc/", "http/", "pipeline/", "testing/", "base/header.rs", "runtime/recovery.rs"],
    ),
];

/// The layers that `layer` points to, directly or not, in lines such as `db --> store & exec`.
fn below(layer: &str) -> Vec<&'static str> {
    let arrows = include_str!("../../../ARCHITECTURE.md").lines().filter_map(|line| line.split_once(" --> "));
    let mut found = Vec::new();
    // The diagram is written from the top down, so one pass finds them all.
    for (from, to) in arrows {
        if from.trim() == layer || found.contains(&from.trim()) {
            found.extend(to.split(" & "));
        }
    }
    found
}

/// Every name in `tokens`, with `crate::` before those that are looked up in the crate's root. The tokens
/// are in a module `depth` levels below it.
fn names(tokens: TokenStream, depth: usize, found: &mut Vec<String>) {
    // The path that leads to the next name: the same for each item of a `use` group.
    fn walk(tokens: TokenStream, depth: usize, prefix: &[String], found: &mut Vec<String>) {
        let (mut path, mut continues, mut previous) = (prefix.to_vec(), true, [String::new(), String::new()]);
        for token in tokens {
            match &token {
                TokenTree::Ident(name) => {
                    if !continues {
                        path.clear();
                    }
                    let at_root = path == ["crate"] || path == vec!["super"; depth];
                    found.push(if at_root { format!("crate::{name}") } else { name.to_string() });
                    path.push(name.to_string());
                }
                TokenTree::Group(group) if previous[0] == "mod" => names(group.stream(), depth + 1, found),
                TokenTree::Group(group) => {
                    walk(group.stream(), depth, if continues { &path } else { &[] }, found)
                }
                TokenTree::Punct(mark) if mark.as_char() == ',' => path = prefix.to_vec(),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            let text = if let TokenTree::Group(_) = token { String::new() } else { token.to_string() };
            continues = text == "," || text == ":" && previous[1] == ":";
            previous = [previous[1].clone(), text];
        }
    }
    walk(tokens, depth, &[], found);
}

/// What the code of `file`, a path within [`SOURCE`], uses and may not.
fn violations(file: &str, code: &str) -> Vec<String> {
    let (layer, _) = file.split_once('/').unwrap();
    let mut found = Vec::new();
    names(code.parse().unwrap(), file.trim_end_matches("/mod.rs").split('/').count(), &mut found);
    found.retain(|name| match name.strip_prefix("crate::") {
        Some(used) => used != layer && !below(layer).contains(&used),
        None => CONFINED.iter().any(|(names, places)| {
            names.contains(&&**name) && !places.iter().any(|place| file.starts_with(place))
        }),
    });
    found
}

/// The Rust files under `folder`, less the unit tests that have files of their own.
fn files(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let each = paths.filter(|path| path.file_stem().unwrap() != "tests").map(|path| {
        if path.is_dir() {
            files(&path)
        } else {
            vec![path.strip_prefix(SOURCE).unwrap().display().to_string()]
        }
    });
    each.flatten().filter(|file| file.ends_with(".rs")).collect()
}

#[test]
fn the_diagram_points_one_way() {
    assert!(below("testing").contains(&"base"));
    for upper in below("testing").into_iter().chain(["testing"]) {
        assert!(below(upper).iter().all(|lower| !below(lower).contains(&upper)), "{upper} is in a cycle");
    }
}

#[test]
fn imports_follow_the_diagram() {
    let (layered, mut loose): (Vec<_>, Vec<_>) =
        files(SOURCE.as_ref()).into_iter().partition(|file| file.contains('/'));
    loose.sort();
    assert_eq!(loose, ["lib.rs", "private.rs"], "a new file belongs in a layer");
    for file in layered {
        let code = fs::read_to_string(Path::new(SOURCE).join(&file)).unwrap();
        assert_eq!(violations(&file, &code), [""; 0], "in {file}");
    }
}

/// `%error` would print a line break that a caller has put in a database's error. A string's are escaped.
#[test]
fn no_error_is_logged_unescaped() {
    for file in files(SOURCE.as_ref()) {
        let code = fs::read_to_string(Path::new(SOURCE).join(&file)).unwrap();
        assert!(
            !code.contains("%error") && !code.contains("error = %"),
            "in {file}, log `error.to_string()`"
        );
    }
}

#[test]
fn a_wrong_import_is_found_however_it_is_written() {
    for (file, code, wrong) in [
        ("db/session.rs", "use crate::dedup::Attempt;", "crate::dedup"),
        ("db/session.rs", "use crate::{base::{Error, Result}, grpc::client};", "crate::grpc"),
        ("dedup/attempt.rs", "fn f(_: &crate::policy::Breaker) {}", "crate::policy"),
        ("dedup/attempt.rs", "use crate::Runtime;", "crate::Runtime"),
        ("store/mod.rs", "use super::exec::Progress;", "crate::exec"),
        ("format/key.rs", "mod inner { use super::super::super::{base, db}; }", "crate::db"),
        ("db/dialect/mysql.rs", "fn f(error: diesel::result::Error) {}", "diesel"),
        ("format/outcome.rs", "use tonic::{Code, Response};", "Response"),
    ] {
        assert_eq!(violations(file, code), [wrong], "{code}");
    }
}
