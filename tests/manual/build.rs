//! Generates the services of the examples and the recipes, a documented item for each page, and a copy of each recipe's
//! first Rust block for the tests to run.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut roots: Vec<PathBuf> = ["ledger", "checkout", "billing"]
        .map(|example| format!("../../examples/{example}/proto").into())
        .into();
    let mut protos = vec![
        roots[0].join("ledger/v1/ledger.proto"),
        roots[1].join("shop/v1/shop.proto"),
        roots[1].join("payments/v1/payments.proto"),
        roots[2].join("notifier/v1/notifier.proto"),
    ];
    roots.push(out.clone());
    // A file that is written again would have this script run again.
    let write = |name: &str, text: &str| {
        let path = out.join(name);
        if fs::read_to_string(&path).is_ok_and(|old| old == text) { Ok(()) } else { fs::write(path, text) }
    };

    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = String::new();
    for entry in fs::read_dir("../../docs")?.chain(fs::read_dir("../../docs/recipes")?) {
        let path = entry?.path().canonicalize()?;
        let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md")) else {
            continue;
        };
        let (name, text) = (name.replace('-', "_"), fs::read_to_string(&path)?);
        let literal = path.to_str().ok_or("the path is not UTF-8")?;
        writeln!(pages, "#[doc = include_str!({literal:?})] mod {name} {{}}")?;
        if let Some(code) = between(&text, "```rust\n", "```") {
            write(&format!("{name}.page.rs"), code)?;
        }
        if let Some((file, proto)) =
            between(&text, "<!-- proto: ", " -->").zip(between(&text, "```proto\n", "```"))
        {
            write(file, proto)?;
            protos.push(out.join(file));
        }
    }
    // The runtime's own page has an example that needs generated code, so it cannot be a doctest there.
    println!("cargo::rerun-if-changed=../../runtime/src/lib.rs");
    let front_page = fs::read_to_string("../../runtime/src/lib.rs")?.replace("//!", "");
    let example = between(&front_page, "```ignore\n", "```").ok_or("the runtime's page has no example")?;
    writeln!(pages, "#[doc = {:?}] mod front_page {{}}", format!("```\n{example}\n```"))?;
    write("pages.rs", &pages)?;
    Ok(onceward_build::configure().plain_servers().outbox_calls().compile_protos(&protos, &roots)?)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
