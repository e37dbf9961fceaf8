//! What builds, but is likely a mistake. `deny_warnings` shows each as an error.

use crate::project::{Project, policies};

/// What is said of `rpc M(Req)` with these options, where `Req` has these fields.
fn warnings(service: &str, options: &str, fields: &str) -> Option<String> {
    let project = Project::new(format!(
        r#"syntax = "proto3"; package t; import "onceward/v1/options.proto";
service S {{ option (onceward.v1.service) = {{ {service} }};
rpc M(Req) returns (Req) {{ option (onceward.v1.method) = {{ {options} }}; }}
rpc Other(Header) returns (Req) {{ option (onceward.v1.method).idempotent = true; }}
}}
message Req {{ {fields} }}
message Header {{ string request_id = 1; string token = 2; bool validate_only = 3; }}"#
    ));
    project.build().expect("a warning is not an error");
    project.build_with(project.builder().deny_warnings()).err()
}

const IDEMPOTENT: &str = "idempotent: true";
const RESERVE: &str = "idempotent: true mode: MODE_RESERVE";

#[test]
fn a_key_that_will_not_be_found() {
    let report = [
        ("", "string idempotency_key = 1;"),
        ("", "bytes requestId = 1;"),
        ("", "Header header = 1;"),
        ("", "string renamed = 1;"),
        ("", "string request_id = 1; string idempotency_key = 2;"),
        (r#"dedup { key_field: "token" }"#, "string renamed = 1;"),
        ("dedup { require_key: false }", "string renamed = 1;"),
    ]
    .map(|(service, fields)| {
        format!("> {service} | {fields}\n{}\n\n", warnings(service, IDEMPOTENT, fields).unwrap())
    });
    insta::assert_snapshot!(report.concat());
}

#[test]
fn saying_where_the_key_is_ends_the_warning() {
    for dedup in [r#"key_field: "idempotency_key""#, r#"key_field: """#, "require_key: true"] {
        let fields = "string idempotency_key = 1;";
        assert_eq!(warnings("", &format!("{IDEMPOTENT} dedup {{ {dedup} }}"), fields), None, "{dedup}");
    }
    assert_eq!(warnings(r#"dedup { key_field: "" }"#, IDEMPOTENT, ""), None);
    assert_eq!(warnings("", IDEMPOTENT, "string request_id = 1; string client_token = 2;"), None);
    assert_eq!(warnings("", "", "string idempotency_key = 1;"), None);
}

#[test]
fn recovery_requires_a_key_and_so_ends_the_warning() {
    let fields = "string idempotency_key = 1;";
    assert_eq!(warnings("", &format!("{RESERVE} recovery {{}}"), fields), None);
    assert!(warnings("recovery {}", IDEMPOTENT, fields).unwrap().contains("has no field `request_id`"));
}

#[test]
fn recovery_on_a_service_with_no_reserve_method() {
    let fields = "string request_id = 1;";
    insta::assert_snapshot!(warnings(r#"recovery { after: "5s" }"#, IDEMPOTENT, fields).unwrap());
    assert_eq!(warnings(r#"recovery { after: "5s" }"#, RESERVE, fields), None);
}

const DRY_RUN: &str = "string request_id = 1; bool validate_only = 2;";

#[test]
fn a_dry_run_that_a_reserve_handler_may_ignore() {
    insta::assert_snapshot!(warnings("", RESERVE, DRY_RUN).unwrap());
    assert_eq!(warnings("", IDEMPOTENT, DRY_RUN), None, "the transaction is rolled back");
    for said in ["dedup { validate_only: true }", "dedup { validate_only: false }"] {
        assert_eq!(warnings("", &format!("{RESERVE} {said}"), DRY_RUN), None);
        assert_eq!(warnings(said, RESERVE, DRY_RUN), None);
        assert_eq!(warnings(said, RESERVE, "string request_id = 1;"), None, "it passes over this method");
    }
}

#[test]
fn validate_only_says_whether_the_field_bypasses_dedup() {
    let build = |request: &str, said: &str| {
        let method = format!(
            "rpc M({request}) returns (Req) {{ option (onceward.v1.method) = {{ {RESERVE} dedup {{ {said} }} }}; }}"
        );
        Project::service(&format!("{method} }} message Dry {{ {DRY_RUN}")).build()
    };
    for (said, bypasses) in [("", true), ("validate_only: true", true), ("validate_only: false", false)] {
        assert_eq!(
            policies(&build("Dry", said).unwrap())[0].contains("validate_only(2)"),
            bypasses,
            "{said}"
        );
    }
    let error = build("Req", "validate_only: true").unwrap_err();
    assert!(error.contains("`dedup.validate_only` has no effect on `M`: `t.Req` has no field"), "{error}");
}

#[test]
fn a_burst_that_was_chosen_for_a_higher_rate() {
    let limit =
        |own| warnings("rate_limit { requests: 1000 burst: 500 }", &format!("rate_limit {{ {own} }}"), "");
    insta::assert_snapshot!(limit(r#"requests: 5 per: "1m""#).unwrap());
    for own in ["requests: 5 burst: 500", "requests: 600", "per_tenant: true", r#"requests: 100 per: "1ms""#]
    {
        assert_eq!(limit(own), None, "{own}");
    }
}

#[test]
fn two_messages_that_are_told_apart_only_by_being_set() {
    let ignoring = |paths: &str, members: &str| {
        let fields = format!("string request_id = 1; message Choice {{ string note = 1; }} {members}");
        warnings("", &format!("{IDEMPOTENT} dedup {{ ignore_fields: [{paths}] }}"), &fields)
    };
    let (notes, members) =
        (r#""approve.note", "reject.note""#, "Choice approve = 2; optional Choice reject = 3;");
    insta::assert_snapshot!(ignoring(notes, members).unwrap());
    assert_eq!(ignoring(notes, "oneof verdict { Choice approve = 2; Choice reject = 3; }"), None);
    assert_eq!(ignoring(r#""approve", "reject""#, members), None);
    assert_eq!(ignoring(r#""approve.note""#, members), None);
    assert_eq!(
        ignoring(r#""approve.token", "reject.token""#, "Header approve = 2; Header reject = 3;"),
        None
    );
}
