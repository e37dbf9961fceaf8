//! Generates the examples' services, a documented item for each page, and a copy of the consumer to test.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let roots =
        ["../../examples/ledger/proto", "../../examples/checkout/proto", "../../examples/billing/proto"];
    let protos = [
        "../../examples/ledger/proto/ledger/v1/ledger.proto",
        "../../examples/checkout/proto/shop/v1/shop.proto",
        "../../examples/checkout/proto/payments/v1/payments.proto",
        "../../examples/billing/proto/notifier/v1/notifier.proto",
    ];
    onceward_build::configure().plain_servers().outbox_calls().compile_protos(&protos, &roots)?;

    println!("cargo::rerun-if-changed=../../docs");
    let once = fs::read_to_string("../../docs/once.md")?;
    let consumer = once
        .split("## A consumer")
        .nth(1)
        .and_then(|section| section.split("```").nth(1)?.strip_prefix("rust"));
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("consumer.rs"),
        consumer.ok_or("once.md has no consumer")?,
    )?;

    let mut pages = String::new();
    for entry in fs::read_dir("../../docs")? {
        let path = entry?.path().canonicalize()?;
        let name = path.file_stem().ok_or("a page has a name")?.display().to_string().replace('-', "_");
        let path = path.to_str().ok_or("the path is not UTF-8")?;
        writeln!(pages, "#[doc = include_str!({path:?})] mod {name} {{}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), pages)?)
}
