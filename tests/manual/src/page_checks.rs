//! What the compiler cannot see in the pages: their links, their quotations, and blocks that it is not given.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

const ROOT: &str = "../..";

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let folders = ["", "cli", "docs", "docs/recipes", "examples", "tests", "tests/faults"];
    let folders = folders.map(|folder| read_dir(Path::new(ROOT).join(folder)).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).map(|path| {
        let text = read_to_string(&path).unwrap();
        (path, text)
    })
}

/// Each block: the line above it, its fence and its code.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    page.match_indices("\n```").step_by(2).map(|(at, _)| {
        let (fence, rest) = page[at + 1..].split_once('\n').unwrap();
        (page[..at].lines().last().unwrap(), fence, rest.split_once("```").unwrap().0)
    })
}

fn rust_blocks(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    blocks(page).filter(|(_, fence, _)| fence.starts_with("```rust"))
}

/// The name that GitHub gives a heading in links.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (page, text) in pages() {
        let targets = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for target in targets.filter(|target| !target.starts_with("https://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading = || {
                read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(file.exists() && (heading.is_empty() || has_heading()), "{page:?} links to {target}");
        }
    }
}

/// rustdoc hides a line that begins with `#`, and GitHub shows it.
#[test]
fn no_block_has_a_hidden_line() {
    for (page, text) in pages() {
        let mut lines = rust_blocks(&text).flat_map(|(_, _, code)| code.lines()).map(str::trim);
        assert_eq!(lines.find(|line| line.starts_with("# ") || *line == "#"), None, "{page:?}");
    }
}

#[test]
fn a_block_that_is_no_doctest_is_compiled_elsewhere() {
    for (page, text) in pages().filter(|(page, _)| !page.ends_with("tests/README.md")) {
        for (above, fence, code) in blocks(&text) {
            if let Some(file) = above.strip_prefix("<!-- from: ").and_then(|rest| rest.strip_suffix(" -->")) {
                let source = read_to_string(Path::new(ROOT).join(file)).unwrap();
                let mut theirs = source.lines().map(str::trim);
                for line in
                    code.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"))
                {
                    assert!(theirs.any(|theirs| theirs == line), "{page:?} quotes what {file} lacks: {line}");
                }
            } else if fence.starts_with("```rust") {
                let is_installed = above.starts_with("<!-- tutorial: ");
                let is_doctest = !fence.contains("ignore") && !page.ends_with("README.md");
                assert!(is_installed || is_doctest, "nothing compiles this, in {page:?}:\n{code}");
            }
        }
    }
}
