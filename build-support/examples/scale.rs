//! One timed run for `tests/codegen/scale`: writes a large proto into a folder, and builds it there.
//!
//! Arguments: `plain` or `onceward`, services, methods in each, folder. A method takes 100 lines.
//! Every method has a policy, except in plain tonic's copy, since options slow `protox` down.

use std::error::Error;
use std::fmt::Write;
use std::{env, fs};

use onceward_build::tonic_prost_build;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [tool, services, methods, folder] = &*arguments else {
        return Err("usage: scale plain|onceward SERVICES METHODS FOLDER".into());
    };
    let plain = tool == "plain";
    fs::create_dir_all(folder)?;
    fs::write(format!("{folder}/large.proto"), proto(services.parse()?, methods.parse()?, plain)?)?;

    let tonic = tonic_prost_build::configure().out_dir(folder).emit_rerun_if_changed(false);
    if plain {
        tonic.compile_fds(protox::compile(["large.proto"], [folder])?)?;
    } else {
        onceward_build::configure().tonic(tonic).compile_protos(&["large.proto"], &[folder])?;
    }
    Ok(())
}

fn proto(services: usize, methods: usize, plain: bool) -> Result<String, std::fmt::Error> {
    let off = if plain { "// " } else { "" };
    let mut text =
        format!("syntax = \"proto3\";\npackage large;\n{off}import \"onceward/v1/options.proto\";\n");
    for service in 0..services {
        writeln!(text, "service Service{service} {{")?;
        for n in service * methods..(service + 1) * methods {
            writeln!(text, "  // Does thing {n}.\n  rpc Do{n}(Request{n}) returns (Reply{n}) {{")?;
            writeln!(text, "    {off}option (onceward.v1.method).idempotent = true;")?;
            writeln!(text, "    {off}option (onceward.v1.method).timeout = \"5s\";\n  }}")?;
        }
        writeln!(text, "}}")?;
    }
    for n in 0..services * methods {
        for message in ["Request", "Reply"] {
            writeln!(
                text,
                "message {message}{n} {{\n  string request_id = 1;\n  map<string, string> labels = 2;"
            )?;
            // With its comments and blank lines, as in a documented API.
            for field in 3..14 {
                writeln!(
                    text,
                    "\n  // Field {field}, which takes\n  // two lines to explain.\n  string field_{field} = {field};"
                )?;
            }
            text.push('}');
        }
        text.push('\n');
    }
    Ok(text)
}
