//! Every way that a build can be refused, with the words that it is refused in.

use std::fmt::Write;

use crate::project::Project;

/// Compares with the test's file under `snapshots`.
macro_rules! pin {
    ($report:expr) => {
        let report = $report;
        insta::assert_snapshot!(report);
    };
}

/// What each of these service bodies is told. `@m` and `@s` stand for the start of an option.
fn refusals(bodies: impl IntoIterator<Item = String>) -> String {
    let mut report = String::new();
    for body in bodies {
        let proto =
            body.replace("@m", "option (onceward.v1.method)").replace("@s", "option (onceward.v1.service)");
        let project = Project::service(&proto);
        let error = project.build().expect_err(&body);
        assert!(project.output().is_empty(), "{body} wrote files");
        let (count, error) = error.split_once("\n\n").unwrap();
        assert_eq!(count, "onceward-build found 1 error", "{body}\n{error}");
        assert!(error.starts_with("api.proto:") && error.contains("\n  fix: "), "{body}\n{error}");
        writeln!(report, "> {}\n{error}\n", body.replace('\n', " ")).unwrap();
    }
    report
}

/// The same for the options of one method, a line each from line 3.
fn method_refusals(signature: &str, cases: &[&str]) -> String {
    let report = refusals(
        cases
            .iter()
            .map(|options| format!("rpc M{signature} {{\n@m.{};\n}}", options.replace("; ", ";\n@m."))),
    );
    report.replace(&format!("rpc M{signature} {{ "), "").replace("@m.", "").replace("; }", "")
}

const UNARY: &str = "(Req) returns (Req)";

#[test]
fn durations() {
    pin!(method_refusals(
        UNARY,
        &[
            r#"timeout = "5""#,
            r#"timeout = "1.5""#,
            r#"timeout = """#,
            r#"timeout = "soon""#,
            r#"timeout = "-5s""#,
            r#"timeout = "1,5s""#,
            r#"timeout = "5M""#,
            r#"timeout = "0s""#,
            r#"timeout = "0""#,
            r#"timeout = "10us""#,
            r#"timeout = "11years""#,
            r#"timeout = "99999999999999999999999h""#,
            r#"timeout = "18446744073709551615s 1000ms""#,
            "timeout = 5",
            r#"idempotent = true; timeout = "none""#,
            r#"idempotent = true; dedup.ttl = "none""#,
            r#"idempotent = true; mode = MODE_RESERVE; dedup.lease = "99ms""#,
        ]
    ));
}

#[test]
fn options_with_no_effect() {
    let unary = method_refusals(
        UNARY,
        &[
            "mode = MODE_RESERVE",
            "isolation = ISOLATION_SERIALIZABLE",
            "idempotent = false; dedup.require_key = true",
            "idempotent = true; mode = MODE_UNSPECIFIED",
            r#"idempotent = true; dedup.lease = "5s""#,
            r#"idempotent = true; mode = MODE_BEST_EFFORT; dedup.lease = "5s""#,
            "idempotent = true; mode = MODE_BEST_EFFORT; isolation = ISOLATION_SERIALIZABLE",
            "idempotent = true; dedup.in_flight = IN_FLIGHT_ABORTED",
            r#"idempotent = true; dedup.fingerprint = false; dedup.ignore_fields = "count""#,
        ],
    );
    let server_stream =
        method_refusals("(Req) returns (stream Req)", &["idempotent = true", r#"dedup.ttl = "1h""#]);
    let client_stream =
        method_refusals("(stream Req) returns (Req)", &["idempotent = true", "retry.max_attempts = 2"]);
    pin!(unary + &server_stream + &client_stream);
}

#[test]
fn field_paths() {
    let paths = method_refusals(
        UNARY,
        &[
            r#"idempotent = true; dedup.key_field = "requestId""#,
            r#"idempotent = true; dedup.key_field = "part.tokn""#,
            r#"idempotent = true; dedup.key_field = "part.""#,
            r#"idempotent = true; dedup.key_field = "parts.token""#,
            r#"idempotent = true; dedup.key_field = "by_name.token""#,
            r#"idempotent = true; dedup.key_field = "part""#,
            r#"idempotent = true; dedup.key_field = "count""#,
            r#"idempotent = true; dedup.key_field = "request_id.more""#,
            r#"idempotent = true; dedup.ignore_fields = "part, count""#,
            r#"idempotent = true; dedup.ignore_fields = "by_name.note""#,
        ],
    );
    pin!(paths + &method_refusals("(Numbered) returns (Req)", &["idempotent = true"]));
}

#[test]
fn limits_breakers_and_retries() {
    pin!(method_refusals(
        UNARY,
        &[
            "rate_limit.requests = 0",
            "rate_limit.requests = -1",
            r#"rate_limit.per = "1m""#,
            r#"rate_limit.requests = 1; rate_limit.per = "0s""#,
            "rate_limit.requests = 1; rate_limit.burst = 0",
            "rate_limit.requests = 1; rate_limit.algorithm = ALGORITHM_FIXED_WINDOW; rate_limit.burst = 2",
            "rate_limit.requests = 1; rate_limit.enabled = false",
            "circuit_breaker.failure_rate = 50",
            "circuit_breaker.failure_rate = 0",
            "circuit_breaker.consecutive_failures = 0",
            "circuit_breaker.half_open_calls = 0",
            "circuit_breaker.consecutive_failures = 3; circuit_breaker.failure_rate = 0.5",
            r#"circuit_breaker.window = "10s""#,
            "circuit_breaker.minimum_calls = 5",
            "circuit_breaker.codes = CODE_UNSPECIFIED",
            "retry.max_attempts = 0",
            "retry.multiplier = 0.5",
            "retry.jitter = 20",
            r#"retry.initial_backoff = "10s""#,
            r#"retry.max_backoff = "10ms""#,
            r#"retry.initial_backoff = "2s"; retry.max_backoff = "1s""#,
            "retry.enabled = false; retry.max_attempts = 3",
        ]
    ));
}

#[test]
fn recovery() {
    let misplaced = method_refusals(
        UNARY,
        &[
            "recovery = {}",
            "idempotent = true; recovery.enabled = true",
            r#"idempotent = true; mode = MODE_BEST_EFFORT; recovery = { after: "5s" max_attempts: 3 }"#,
            "idempotent = true; mode = MODE_UNSPECIFIED; recovery = {}",
        ],
    );
    let stream = method_refusals("(Req) returns (stream Req)", &["recovery = {}"]);
    let reserve = [
        "recovery = {}; dedup.require_key = false",
        "recovery.enabled = false; recovery.max_attempts = 3",
        r#"recovery.after = "99ms""#,
        r#"recovery.after = "soon""#,
        "recovery.max_attempts = 0",
        r#"recovery = { cancellable: false cancel_after: "1h" }"#,
        r#"recovery.cancel_after = "0s""#,
        "recovery.max_attempts = 1000001",
        r#"recovery = {}; dedup.ttl = "3m""#,
        r#"recovery = {}; dedup.lease = "12h""#,
        r#"recovery.after = "12h""#,
        r#"recovery.after = "1s"; dedup.lease = "1s"; dedup.ttl = "4s""#,
        r#"recovery.after = "1"; dedup.ttl = "2m""#,
    ]
    .map(|options| format!("idempotent = true; mode = MODE_RESERVE; {options}"));
    let reserve = method_refusals(UNARY, &reserve.each_ref().map(String::as_str));
    let inherited = refusals(
        [
            ("recovery {}", "@m.dedup.require_key = false;"),
            ("recovery {}", r#"@m.dedup.ttl = "1m";"#),
            (r#"dedup { ttl: "1m" }"#, "@m.recovery = {};"),
            (r#"recovery {} dedup { ttl: "1m" }"#, ""),
            ("recovery { enabled: false max_attempts: 3 }", ""),
        ]
        .map(|(service, method)| {
            format!(
                "@s = {{ idempotent: true mode: MODE_RESERVE {service} }};\nrpc A{UNARY} {{ {method} }}\nrpc B{UNARY};"
            )
        }),
    );
    pin!(misplaced + &stream + &reserve + &inherited);
}

#[test]
fn version() {
    let misplaced = method_refusals(
        UNARY,
        &[
            "version = { current: 2 oldest: 1 }",
            "idempotent = true; version.current = 2",
            "idempotent = true; mode = MODE_BEST_EFFORT; version.current = 2",
        ],
    );
    let stream = method_refusals("(Req) returns (stream Req)", &["version.current = 2"]);
    let reserve = [
        "version = {}",
        "version.oldest = 1",
        "version = { current: 0 oldest: 1 }",
        "version = { current: 2 oldest: 0 }",
        "version.current = 2; version.oldest = 3",
        "version = 2",
    ]
    .map(|options| format!("idempotent = true; mode = MODE_RESERVE; {options}"));
    let reserve = method_refusals(UNARY, &reserve.each_ref().map(String::as_str));
    let inherited =
        refusals([format!("@s = {{ idempotent: true version {{ current: 2 }} }};\nrpc A{UNARY};")]);
    pin!(misplaced + &stream + &reserve + &inherited);
}

#[test]
fn a_burst_that_every_rate_resets() {
    pin!(refusals([format!("@s.rate_limit.burst = 5;\nrpc A{UNARY} {{ @m.rate_limit.requests = 100; }}")]));
}

#[test]
fn service_options() {
    let methods = "\nrpc A(Req) returns (Req);\nrpc B(Bare) returns (Req);";
    let cases = [
        r#"@s.timeout = "5";"#,
        "@s.idempotent = true;\n@s.dedup.key_field = \"part.tokn\";",
        "@s.idempotent = true;\n@s.dedup.key_field = \"parts.token\";",
        r#"@s.rate_limit.per = "1m";"#,
        "@s.rate_limit = { requests: 1 algorithm: ALGORITHM_SLIDING_WINDOW burst: 2 };",
        r#"@s.circuit_breaker.window = "10s";"#,
        "@s.retry = { enabled: false max_attempts: 3 };",
        "@s.rate_limit = { requests: 1 bucket: \"all\" };\nrpc C(Req) returns (Req) { @m.rate_limit.requests = 1; }\
         \nrpc D(Req) returns (Req) { @m.rate_limit.requests = 2; }",
    ];
    pin!(refusals(cases.map(|options| options.to_owned() + methods)));
}

#[test]
fn misspelt_options() {
    let cases = [
        "@m.idempotant = true;",
        r#"@m.dedup.tll = "1h";"#,
        "@m = { idempotant: true };",
        "@m = {\nidempotent: true\ndedup { tll: \"1h\" }\n};",
        "@m.mode = RESERVE;",
        "@m.mode = \"MODE_RESERVE\";",
        "@m.idempotent = \"true\";",
        "@m.idempotent = true; @m.idempotent = false;",
        "@s.idempotent = true;",
        "option (onceward.method).idempotent = true;",
    ];
    pin!(refusals(cases.map(|options| format!("rpc M{UNARY} {{ {options} }}"))));
}

#[test]
fn all_mistakes_come_together_in_file_order() {
    let project = Project::service(
        r#"rpc A(Req) returns (Req) { option (onceward.v1.method).timeout = "5"; }
rpc B(Req) returns (stream Req) { option (onceward.v1.method).idempotent = true; }
rpc C(Req) returns (Req) {
  option (onceward.v1.method).rate_limit.requests = 0;
  option (onceward.v1.method).retry.jitter = 2;
}"#,
    );
    pin!(project.build().unwrap_err());
}

#[test]
fn a_typo_in_each_of_two_methods_is_two_errors() {
    let project = Project::service(
        r#"rpc A(Req) returns (Req) { option (onceward.v1.method).timeuot = "5s"; }
rpc B(Req) returns (Req) { option (onceward.v1.method).idempotant = true; }"#,
    );
    pin!(project.build().unwrap_err());
}

#[test]
fn overlays() {
    let project = Project::service("rpc Charge(Req) returns (Req);");
    let mut report = String::new();
    for (name, policy) in [
        ("t.S.Chrage", ""),
        ("S.Charge", ""),
        ("/t.S/Charge", ""),
        ("billing", ""),
        ("t.S.Charge", "idempotant: true"),
        ("t.S.Charge", "idempotent = true"),
        ("t.S.Charge", r#"dedup.ttl: "1h""#),
        ("t.S.Charge", r#"timeout: "5""#),
        ("t.S.Charge", "mode: 9"),
        ("t.S.Charge", "circuit_breaker { failure_rate: nan }"),
        ("t.S.Charge", "retry { multiplier: inf }"),
    ] {
        let (builder, line) = (project.builder().policy(name, policy), line!());
        let error = project.build_with(builder).unwrap_err();
        let (_, error) = error.split_once(&format!("{}:{line}:", file!())).expect(&error);
        writeln!(report, "> {name} `{policy}`\n{}\n", error.split_once(": ").unwrap().1).unwrap();
    }
    pin!(report);
}

#[test]
fn files() {
    let mut report = String::new();
    let cases: [&[u8]; 9] = [
        b"edition = \"2023\";\nmessage A {}",
        b"// Licence.\n\nedition = \"2024\";",
        b"syntax = \"proto3\";\nimport \"absent.proto\";",
        b"syntax = \"proto3\";\nmessage A { int32 a = 1 }",
        b"syntax = \"proto3\";\nmessage A {}\nservice S { rpc M(A) returns (A) { option (onceward.v1.method).idempotent = true; } }",
        b"syntax = \"proto3\";\n// caf\xe9 in Latin-1",
        b"\xff\xfes\0y\0n\0",
        b"syntax = \"proto3\";\nimport \"google/protobuf/descriptor.proto\";\nextend google.protobuf.FileOptions { int32 o = 50001; }\noption (o) = \"text\";",
        b"syntax = \"proto3\";\nimport \"api.proto\";",
    ];
    for proto in cases {
        let error = Project::new(proto).build().unwrap_err();
        writeln!(report, "> {}\n{error}\n", proto.escape_ascii()).unwrap();
    }

    let project = Project::new("").with("a/x.proto", "").with("b/x.proto", "");
    for (proto, includes) in [("absent.proto", &["a"][..]), ("api.proto", &["a"]), ("b/x.proto", &["a", "b"])]
    {
        let roots: Vec<_> = includes.iter().map(|root| project.path(root)).collect();
        let error = project.outcome(project.builder().compile_protos(&[project.path(proto)], &roots));
        writeln!(report, "> {proto} under {includes:?}\n{}\n", error.unwrap_err()).unwrap();
    }
    pin!(report);
}

#[test]
fn a_codec_that_is_not_protobuf() {
    let project = Project::service("rpc M(Req) returns (Req);");
    let json = |policy| {
        let tonic = project.tonic().codec_path("crate::JsonCodec");
        project.builder().tonic(tonic).policy("t.S", policy)
    };
    pin!(project.build_with(json("idempotent: true")).unwrap_err());
    project.build_with(json("idempotent: true").protobuf_codec()).unwrap();
    project.build_with(json(r#"timeout: "1s""#)).unwrap();
}

#[test]
fn labels() {
    let fields = "message Stay { string request_id = 1; repeated string guests = 2; bytes photo = 3; Card card = 4 [debug_redact = true]; \
                  string a_name_that_is_far_too_long_for_anyone_who_is_on_call_to_type_at_night = 5; } message Card { string number = 1; }";
    let refusal = |options: &str| {
        let service = format!(
            "service S {{ rpc M(Stay) returns (Stay) {{ option (onceward.v1.method) = {{idempotent: true {options}}}; }} }}"
        );
        let proto =
            format!("syntax = \"proto3\"; import \"onceward/v1/options.proto\";\n{fields}\n{service}");
        format!("> {options}\n{}\n", Project::new(proto).build().unwrap_err())
    };
    let names = [
        "guest",
        "guests",
        "photo",
        "card.number",
        "a_name_that_is_far_too_long_for_anyone_who_is_on_call_to_type_at_night",
    ];
    let options = names.map(|name| format!("dedup {{labels: {name:?}}}"));
    let best_effort = r#"mode: MODE_BEST_EFFORT dedup {labels: "request_id"}"#;
    pin!(options.iter().map(String::as_str).chain([best_effort]).map(refusal).collect::<String>());
}
