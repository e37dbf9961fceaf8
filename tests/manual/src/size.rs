//! How much of the runtime each kind of program compiles. `--nocapture` shows the counts.
//!
//! A line counts unless it is blank, a comment, or under a `#[cfg]` that is off. This relies on rustfmt's layout.

use std::{fs, iter::Peekable, path::Path, process::Command};

/// What `postgres,deadpool` compiled in 0.1.1, counted in the same way.
const DEDUP_ONLY_IN_0_1_1: usize = 10_449;

#[test]
fn the_dedup_only_build_is_a_tenth_smaller_than_in_0_1_1() {
    let count = compiled_lines("postgres,deadpool").len();
    println!(
        "dedup only: {count} lines; with the default features: {}",
        compiled_lines("postgres,deadpool,default").len()
    );
    assert!(count <= DEDUP_ONLY_IN_0_1_1 * 9 / 10, "{count}");
}

#[test]
fn a_client_compiles_no_sql() {
    let is_sql = |line: &&String| {
        ["SELECT ", "INSERT ", "UPDATE ", "DELETE ", "\"BEGIN", "\"SET ", ".sql\""]
            .iter()
            .any(|sql| line.contains(sql))
    };
    assert!(compiled_lines("postgres,deadpool").iter().filter(is_sql).count() > 20);
    let lines = compiled_lines("default");
    println!("client only: {} lines", lines.len());
    assert_eq!(lines.iter().filter(is_sql).collect::<Vec<_>>(), [""; 0]);
}

fn compiled_lines(features: &str) -> Vec<String> {
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../runtime");
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal", "--depth=0", "--format={f}", "--no-default-features"])
        .args(["--features", features])
        .current_dir(&runtime)
        .output()
        .unwrap();
    assert!(tree.status.success(), "{tree:?}");
    let features = String::from_utf8(tree.stdout).unwrap();
    let mut build = Build { features: features.trim().split(',').collect(), lines: Vec::new() };
    build.add_module(&runtime.join("src/lib.rs"));
    build.lines
}

struct Build<'a> {
    features: Vec<&'a str>,
    lines: Vec<String>,
}

impl Build<'_> {
    fn add_module(&mut self, file: &Path) {
        let source = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let mut lines = source
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"))
            .peekable();
        let mut path = None;
        while let Some(line) = lines.next() {
            let mut code = line.trim().to_owned();
            if code.starts_with("#[cfg(") {
                while !code.contains(")]") {
                    code += lines.next().unwrap();
                }
                let predicate = code["#[cfg(".len()..code.find(")]").unwrap()].replace(' ', "");
                if !self.holds(&mut predicate.as_str()) {
                    if code.ends_with(")]") {
                        skip_item(line, &mut lines);
                    }
                    continue;
                }
            } else if let Some(name) = code.strip_prefix("#[path = \"") {
                path = Some(file.with_file_name(name.trim_end_matches("\"]")));
            } else if let [.., "mod", name] = code.split(' ').collect::<Vec<_>>()[..]
                && let Some(name) = name.strip_suffix(';')
            {
                let is_root = file.ends_with("mod.rs") || file.ends_with("lib.rs");
                let module =
                    if is_root { file.with_file_name(name) } else { file.with_extension("").join(name) };
                let found = Some(module.with_extension("rs")).filter(|file| file.exists());
                self.add_module(&path.take().or(found).unwrap_or(module.join("mod.rs")));
            }
            self.lines.push(code);
        }
    }

    /// Takes one predicate, such as `any(test,feature="a")`, from the front of `text`.
    fn holds(&self, text: &mut &str) -> bool {
        let (word, rest) = text.split_at(text.find(['(', ')', ',']).unwrap_or(text.len()));
        *text = rest;
        let Some(rest) = rest.strip_prefix('(') else {
            return self.features.iter().any(|feature| word == format!("feature=\"{feature}\""));
        };
        *text = rest;
        let mut operands = Vec::new();
        while !text.starts_with(')') {
            operands.push(self.holds(text));
            *text = text.trim_start_matches(',');
        }
        *text = &text[1..];
        match word {
            "any" => operands.contains(&true),
            "all" => !operands.contains(&false),
            "not" => !operands[0],
            _ => panic!("`{word}` is no operator of `cfg`"),
        }
    }
}

/// Skips the item, field or statement that `attribute` stands on. It ends where its brackets have all closed, or with its block.
fn skip_item<'a>(attribute: &str, lines: &mut Peekable<impl Iterator<Item = &'a str>>) {
    let (mut depth, mut has_bounds) = (0, false);
    while let Some(&line) = lines.peek() {
        depth += line.matches(['(', '[', '{']).count().cast_signed()
            - line.matches([')', ']', '}']).count().cast_signed();
        if depth < 0 {
            return;
        }
        lines.next();
        has_bounds |= line.trim() == "where";
        if depth == 0 && (line.ends_with([';', '}']) || line.ends_with(',') && !has_bounds) {
            return;
        }
    }
    panic!("the item under `{attribute}` has no end");
}
