//! Protos as people save, type and keep them, and descriptor sets.

use std::fs;

use onceward_build::{OPTIONS_PROTO, prost_build};
use prost::Message;
use prost_reflect::DescriptorPool;
use prost_types::{FileDescriptorProto, FileDescriptorSet};

use crate::project::{Project, SHOP, policies};

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let clean = Project::new(SHOP).build().unwrap();
    for (how, proto) in [
        ("CRLF", SHOP.replace('\n', "\r\n")),
        ("CR", SHOP.replace('\n', "\r")),
        ("BOM", format!("\u{feff}{SHOP}")),
        ("both", format!("\u{feff}{}", SHOP.replace('\n', "\r\n"))),
        ("tabs", SHOP.replace("  ", "\t")),
        ("no last newline", SHOP.trim_end().to_owned()),
        ("comments", SHOP.replace("shop.v1;", "shop.v1; /* café, 注文, 🧾 */")),
        ("single quotes", SHOP.replace('"', "'")),
        ("absolute option names", SHOP.replace("(onceward", "(.onceward")),
    ] {
        assert_eq!(Project::new(proto).build().as_ref(), Ok(&clean), "{how}");
    }
}

#[test]
fn comments_in_any_script_reach_the_docs() {
    let output = Project::new(SHOP.replace("Takes orders.", r#"注文 "café" \ {x}"#)).build().unwrap();
    let code = &output["shop.v1.rs"];
    assert!(code.contains("/// 注文 \"café\" \\ {x}\n    ///\n    /// The handlers of"), "{code}");
}

#[test]
fn the_way_an_option_is_typed_changes_nothing() {
    let build = |options: &str| {
        let options = options.replace('@', "option (onceward.v1.method)");
        Project::service(&format!("rpc M(Req) returns (Req) {{ {options} }}")).build().unwrap()
    };
    let dotted = build(r#"@.timeout = "1.5s"; @.idempotent = true; @.dedup.ttl = "5s";"#);
    assert!(policies(&dotted)[0].starts_with("timeout(1,500000000).dedup("));
    for options in [
        r#"@ = { timeout: "1.5s" idempotent: true dedup { ttl: "5s" } };"#,
        r#"@ = { timeout: "1500ms", idempotent: true, dedup: { ttl: "5 s" }, };"#,
        r#"@.timeout = "1s 500ms"; @.idempotent = true; @.dedup = { ttl: " 5 seconds " };"#,
        r#"@.dedup.ttl = "5sec"; @.idempotent = true; @.timeout = "1.5 s";"#,
    ] {
        assert_eq!(build(options), dotted, "{options}");
    }
}

#[test]
fn paths_may_hold_spaces_and_be_spelt_in_several_ways() {
    let project = Project::new("").with("my api/the shop.proto", SHOP);
    let root = project.path("my api");
    for (proto, root) in [
        (root.join("the shop.proto"), root.clone()),
        (root.join("the shop.proto"), project.path("my api/")),
        (project.path("./my api/the shop.proto"), root.clone()),
        ("the shop.proto".into(), root.clone()),
    ] {
        let output = project.outcome(project.builder().compile_protos(&[proto], &[root])).unwrap();
        assert!(output["shop.v1.rs"].contains("the shop.proto:12"));
    }
}

#[test]
fn a_vendored_options_proto_changes_nothing() {
    let clean = Project::new(SHOP).build();
    let exported = Project::new(SHOP);
    onceward_build::write_options_proto(exported.root()).unwrap();
    assert_eq!(fs::read_to_string(exported.path("onceward/v1/options.proto")).unwrap(), OPTIONS_PROTO);
    assert_eq!(exported.build(), clean);

    // As a glob over the folder would pass them.
    let both = ["api.proto", "onceward/v1/options.proto"].map(|name| exported.path(name));
    assert_eq!(exported.outcome(exported.builder().compile_protos(&both, &[exported.root()])), clean);

    let stale =
        Project::new(SHOP).with("onceward/v1/options.proto", "syntax = 'proto3'; package onceward.v1;");
    assert_eq!(stale.build(), clean);
    let moved =
        Project::new(SHOP.replace("onceward/v1/", "vendor/")).with("vendor/options.proto", OPTIONS_PROTO);
    assert_eq!(moved.build(), clean);
}

#[test]
fn a_vendored_descriptor_proto_changes_nothing() {
    // What recent releases have, and protox cannot parse.
    let recent =
        "package google.protobuf; message FileDescriptorSet { extensions 536000000 [declaration = {}]; }";
    let project = Project::new(SHOP).with("google/protobuf/descriptor.proto", recent);
    assert_eq!(project.build(), Project::new(SHOP).build());
}

#[test]
fn include_paths_may_be_given_as_arguments_for_protoc() {
    let project = Project::new(SHOP.replace("shop.v1;", r#"shop.v1; import "far.proto";"#))
        .with("vendor/far.proto", "");
    let vendor = project.path("vendor").display().to_string();
    for arguments in [
        vec![format!("-I{vendor}")],
        vec!["-I".to_owned(), vendor.clone()],
        vec!["--experimental_allow_proto3_optional".to_owned(), format!("--proto_path={vendor}")],
    ] {
        let tonic =
            arguments.iter().fold(project.tonic(), onceward_build::tonic_prost_build::Builder::protoc_arg);
        project.build_with(project.builder().tonic(tonic)).unwrap();
    }
}

#[test]
fn proto2_fields_may_share_a_json_name() {
    let fields = "optional int32 a_1 = 1; optional int32 a1 = 2;";
    let output = Project::new(format!(
        "syntax = 'proto2'; package t; message M {{ {fields} message N {{ {fields} }} }}"
    ))
    .build();
    assert_eq!(output.unwrap()["t.rs"].matches("pub a_1:").count(), 2);
    let error = Project::new(format!("syntax = 'proto3'; message M {{ {fields} }}")).build().unwrap_err();
    assert!(error.contains("api.proto:1:"), "protoc refuses it too: {error}");
}

/// Text format lets a list of messages do without its colon, and protox does not.
fn with_a_foreign_option(option: &str) -> Project {
    let definition = r#"shop.v1; import "google/protobuf/descriptor.proto"; message O { repeated O r = 1; }
        extend google.protobuf.MethodOptions { O o = 50001; }"#;
    let definition = definition.replace('\n', "");
    let proto = SHOP.replace("shop.v1;", &definition);
    Project::new(proto.replace("(stream Order);", &format!("(stream Order) {{ option {option}; }}")))
}

#[test]
fn an_option_of_someone_elses_that_only_protoc_can_read_is_passed_over() {
    let (readable, unreadable) =
        (with_a_foreign_option("(o) = { r: [{}] }"), with_a_foreign_option("(o) = { r [{}] }"));
    assert_eq!(unreadable.build(), Ok(readable.build().unwrap()));

    let for_reflection = unreadable.builder().file_descriptor_set_path(unreadable.path("set.binpb"));
    let error = unreadable.build_with(for_reflection).unwrap_err();
    assert!(error.contains("descriptor set lacks") && error.contains("compile_descriptor_set"), "{error}");
}

#[test]
fn an_option_that_may_be_ours_is_never_passed_over() {
    for option in [
        "(onceward.v1.method) = { timout: '1s' }",
        "(onceward.v1.method).retry = { attempts: 1 }",
        "(oncewrd.v1.method) = { timeout: '1s' }",
    ] {
        let error = with_a_foreign_option(option).build().unwrap_err();
        assert!(error.contains("api.proto:30:"), "{error}");
    }
    let relative = SHOP
        .replace("shop.v1;", "onceward.shop;")
        .replace(r#"(onceward.v1.service).timeout = "10s""#, "(v1.service) = { timout: '1s' }");
    Project::new(relative).build().unwrap_err();
}

#[test]
fn a_tonic_builder_that_cannot_generate_code_is_an_error() {
    let project = Project::new(SHOP);
    let error =
        project.build_with(project.builder().tonic(project.tonic().proto_path("not a path"))).unwrap_err();
    assert!(error.contains("the tonic builder") && error.contains("`proto_path`"), "{error}");
    assert!(project.output().is_empty());
}

#[test]
fn the_method_constants_are_gated_off_with_the_last_module_that_uses_them() {
    let project = Project::new(SHOP);
    let gate = |server: &str, client: &str| {
        let tonic = project.tonic().server_mod_attribute(".", server).client_mod_attribute(".", client);
        let code = project.build_with(project.builder().tonic(tonic)).unwrap().remove("shop.v1.rs").unwrap();
        let (before, _) = code.split_once("/// The methods of").unwrap();
        before.lines().last().filter(|line| line.starts_with("#[cfg")).map(str::to_owned)
    };
    assert_eq!(gate("#[cfg(a)] #[cfg(b)]", "#[cfg(c)]").as_deref(), Some("#[cfg(any(all(c), all(a, b)))]"));
    assert_eq!(gate("#[cfg(a)]", "#[allow(unused)]"), None);
}

#[test]
fn an_option_from_a_later_release_is_refused() {
    let later = OPTIONS_PROTO.replace("Retry retry = 8;", "Retry retry = 8; bool hedge = 99;");
    let proto = SHOP.replace("onceward/v1/", "vendor/").replace(r#"timeout = "10s""#, "hedge = true");
    let error = Project::new(proto).with("vendor/options.proto", later).build().unwrap_err();
    assert!(error.contains("api.proto:9:3: this policy sets an option that this release"), "{error}");
}

fn shop_descriptor_set() -> Vec<u8> {
    let project = Project::new(SHOP);
    let path = project.path("set.binpb");
    project.build_with(project.builder().file_descriptor_set_path(&path)).unwrap();
    fs::read(path).unwrap()
}

#[test]
fn the_descriptor_set_keeps_options_and_comments() {
    let pool = DescriptorPool::decode(&*shop_descriptor_set()).unwrap();
    let service = pool.get_service_by_name("shop.v1.Orders").unwrap();
    assert_eq!(service.options().to_text_format(), r#"[onceward.v1.service]{timeout:"10s"}"#);
    let file = service.parent_file();
    let locations = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
    assert!(locations.iter().any(|location| location.leading_comments() == " Takes orders.\n"));
}

#[test]
fn a_descriptor_set_gives_the_same_code_as_its_source() {
    let project = Project::new("");
    let output = project.outcome(project.builder().compile_descriptor_set(shop_descriptor_set()));
    assert_eq!(output, Project::new(SHOP).build());
}

#[test]
fn tonics_and_prosts_own_descriptor_set_settings_work() {
    let clean = Project::new(SHOP).build();
    let writer = Project::new(SHOP);
    let (by_tonic, by_prost) = (writer.path("tonic \"é\".binpb"), writer.path("prost.binpb"));
    let mut prost = prost_build::Config::new();
    prost.file_descriptor_set_path(&by_prost).out_dir(writer.path("out"));
    let quiet = onceward_build::tonic_prost_build::configure().emit_rerun_if_changed(false);
    assert_eq!(writer.build_with(writer.builder().tonic(quiet).prost(prost)), clean);
    writer.build_with(writer.builder().tonic(writer.tonic().file_descriptor_set_path(&by_tonic))).unwrap();

    for path in [by_tonic, by_prost] {
        let reader = Project::new("not a proto");
        let tonic = reader.tonic().file_descriptor_set_path(path).skip_protoc_run();
        assert_eq!(reader.build_with(reader.builder().tonic(tonic)), clean);
    }
}

#[test]
fn either_side_can_be_built_alone() {
    let project = Project::new(SHOP);
    let modules = |client, server| {
        let tonic = project.tonic().build_client(client).build_server(server);
        let code = project.build_with(project.builder().tonic(tonic)).unwrap().remove("shop.v1.rs").unwrap();
        code.lines()
            .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(" {"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(modules(true, false), "orders_methods orders_client");
    assert_eq!(modules(false, true), "orders_methods orders_server __orders_server");
    assert_eq!(modules(false, false), "");
}

#[test]
fn comments_can_be_left_out() {
    let project = Project::new(SHOP);
    let tonic = project.tonic().disable_comments(["shop.v1.Orders.Place"]);
    let code = &project.build_with(project.builder().tonic(tonic)).unwrap()["shop.v1.rs"];
    assert!(code.contains("Takes orders") && !code.contains("Places an order"));
}

#[test]
fn a_bad_descriptor_set_is_an_error() {
    let set = |file| FileDescriptorSet { file: vec![file] }.encode_to_vec();
    let file = FileDescriptorProto { name: Some("a.proto".into()), ..FileDescriptorProto::default() };
    let whole = shop_descriptor_set();
    let project = Project::new("");
    for (bytes, cause) in [
        (Vec::new(), "it holds no files"),
        (SHOP.into(), "the descriptor set cannot be read"),
        (whole[..whole.len() / 2].to_vec(), "the descriptor set cannot be read"),
        (
            set(FileDescriptorProto { syntax: Some("editions".into()), ..file.clone() }),
            "a.proto: protobuf editions",
        ),
        (set(FileDescriptorProto { dependency: vec!["b.proto".into()], ..file }), "--include_imports"),
    ] {
        let error = project.outcome(project.builder().compile_descriptor_set(bytes)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

/// Half-typed files are what a build sees most, under an editor that checks on every save.
#[test]
fn no_damaged_file_panics() {
    let lines: Vec<_> = SHOP.split_inclusive('\n').collect();
    let mut refused = 0;
    for (index, line) in lines.iter().enumerate() {
        let (before, after) = (lines[..index].concat(), lines[index + 1..].concat());
        let half = &line[..line.len() * 3 / 4];
        for proto in [format!("{before}{half}"), format!("{before}{half}é\n{after}"), before + &after] {
            if let Err(error) = Project::new(proto).build() {
                assert!(error.contains("\n\napi.proto:"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > lines.len());
}
