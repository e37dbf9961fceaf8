//! Generates the examples' services, and a documented item for each page.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let roots = ["../../examples/ledger/proto", "../../examples/checkout/proto"];
    let protos = [
        "../../examples/ledger/proto/ledger/v1/ledger.proto",
        "../../examples/checkout/proto/shop/v1/shop.proto",
        "../../examples/checkout/proto/payments/v1/payments.proto",
    ];
    onceward_build::configure().plain_servers().compile_protos(&protos, &roots)?;

    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = String::new();
    for entry in fs::read_dir("../../docs")? {
        let path = entry?.path().canonicalize()?;
        let name = path.file_stem().ok_or("a page has a name")?.display().to_string().replace('-', "_");
        let path = path.to_str().ok_or("the path is not UTF-8")?;
        writeln!(pages, "#[doc = include_str!({path:?})] mod {name} {{}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), pages)?)
}
