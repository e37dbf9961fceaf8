//! Policies that are valid but likely to mislead. Each fails the build until the proto says what is meant.

use crate::project::{Project, policies};

/// What is said of `rpc M(Req)` with these options, where `Req` has these fields.
fn refusal(service: &str, options: &str, fields: &str) -> Option<String> {
    let project = Project::new(format!(
        r#"syntax = "proto3"; package t; import "onceward/v1/options.proto";
service S {{ option (onceward.v1.service) = {{ {service} }};
rpc M(Req) returns (Req) {{ option (onceward.v1.method) = {{ {options} }}; }}
rpc Other(Header) returns (Req) {{ option (onceward.v1.method).idempotent = true; }}
}}
message Req {{ {fields} }}
message Header {{ string request_id = 1; string token = 2; bool validate_only = 3; }}"#
    ));
    project.build().err()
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
        format!("> {service} | {fields}\n{}\n\n", refusal(service, IDEMPOTENT, fields).unwrap())
    });
    insta::assert_snapshot!(report.concat());
}

#[test]
fn saying_where_the_key_is_ends_the_error() {
    for dedup in [r#"key_field: "idempotency_key""#, r#"key_field: """#] {
        let fields = "string idempotency_key = 1;";
        assert_eq!(refusal("", &format!("{IDEMPOTENT} dedup {{ {dedup} }}"), fields), None, "{dedup}");
    }
    assert_eq!(refusal(r#"dedup { key_field: "" }"#, IDEMPOTENT, ""), None);
    assert_eq!(refusal("", IDEMPOTENT, "string request_id = 1; string client_token = 2;"), None);
    assert_eq!(refusal("", "", "string idempotency_key = 1;"), None);
}

#[test]
fn requiring_a_key_does_not_say_where_it_is() {
    for said in ["dedup { require_key: true }", "recovery {}"] {
        let error = |fields| refusal("", &format!("{RESERVE} {said}"), fields).expect(said);
        assert!(error("string idempotency_key = 1;").contains("has no field `request_id`"));
        assert!(error("string request_id = 1; string idempotency_key = 2;").contains("and not from"));
    }
}

#[test]
fn an_overlay_is_told_which_overlay_ends_the_error() {
    let project = Project::service(&format!(
        "rpc Create(Req) returns (Req); rpc Get(Bare) returns (Req);\nrpc Send(Dry) returns (Req); }} message Dry {{ {DRY_RUN}"
    ));
    let builder = || project.builder().policy("t.S", RESERVE);
    insta::assert_snapshot!(project.build_with(builder()).unwrap_err());
    for get in ["idempotent: false", r#"dedup { key_field: "" }"#] {
        let builder = builder().policy("t.S.Get", get).policy("t.S.Send", "dedup { validate_only: true }");
        project.build_with(builder).unwrap();
    }
}

#[test]
fn a_services_option_that_applies_to_nothing_until_an_overlay_undoes_it() {
    for (service, undoing) in [
        ("mode: MODE_BEST_EFFORT", "idempotent: false"),
        ("isolation: ISOLATION_SERIALIZABLE", "idempotent: false"),
        (r#"dedup { ttl: "1h" }"#, "idempotent: false"),
        (r#"idempotent: true dedup { lease: "1s" }"#, "mode: MODE_TRANSACTIONAL"),
        ("idempotent: true dedup { validate_only: true }", "dedup { validate_only: false }"),
        ("idempotent: true recovery {}", "recovery { enabled: false }"),
    ] {
        let project = Project::service(&format!(
            "option (onceward.v1.service) = {{ {service} }}; rpc M(Req) returns (Req);"
        ));
        assert!(project.build().expect_err(service).contains("has no effect on any method"), "{service}");
        project.build_with(project.builder().policy("t.S", undoing)).expect(undoing);
    }
}

#[test]
fn recovery_on_a_service_with_no_reserve_method() {
    let fields = "string request_id = 1;";
    insta::assert_snapshot!(refusal(r#"recovery { after: "5s" }"#, IDEMPOTENT, fields).unwrap());
    assert_eq!(refusal(r#"recovery { after: "5s" }"#, RESERVE, fields), None);
}

const DRY_RUN: &str = "string request_id = 1; bool validate_only = 2;";

#[test]
fn a_dry_run_that_a_reserve_handler_may_ignore() {
    insta::assert_snapshot!(refusal("", RESERVE, DRY_RUN).unwrap());
    assert_eq!(refusal("", IDEMPOTENT, DRY_RUN), None, "the transaction is rolled back");
    for said in ["dedup { validate_only: true }", "dedup { validate_only: false }"] {
        assert_eq!(refusal("", &format!("{RESERVE} {said}"), DRY_RUN), None);
        assert_eq!(refusal(said, RESERVE, DRY_RUN), None);
        assert_eq!(refusal(said, RESERVE, "string request_id = 1;"), None, "it passes over this method");
    }
}

#[test]
fn a_dry_run_that_a_best_effort_handler_may_ignore() {
    const BEST_EFFORT: &str = "idempotent: true mode: MODE_BEST_EFFORT";
    insta::assert_snapshot!(refusal("", BEST_EFFORT, DRY_RUN).unwrap());
    assert_eq!(refusal("dedup { validate_only: true }", BEST_EFFORT, DRY_RUN), None);
}

#[test]
fn validate_only_says_whether_the_field_bypasses_dedup() {
    let build = |request: &str, said: &str| {
        let method = format!(
            "rpc M({request}) returns (Req) {{ option (onceward.v1.method) = {{ {RESERVE} dedup {{ {said} }} }}; }}"
        );
        Project::service(&format!("{method} }} message Dry {{ {DRY_RUN}")).build()
    };
    for (said, bypasses) in [("validate_only: true", true), ("validate_only: false", false)] {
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
fn two_messages_that_are_told_apart_only_by_being_set() {
    let ignoring = |paths: &str, members: &str| {
        let fields = format!("string request_id = 1; message Choice {{ string note = 1; }} {members}");
        refusal("", &format!("{IDEMPOTENT} dedup {{ ignore_fields: [{paths}] }}"), &fields)
    };
    let (notes, members) =
        (r#""approve.note", "reject.note""#, "Choice approve = 2; optional Choice reject = 3;");
    insta::assert_snapshot!(ignoring(notes, members).unwrap());
    assert_eq!(ignoring(notes, "oneof verdict { Choice approve = 2; Choice reject = 3; }"), None);
    assert_eq!(ignoring(r#""approve", "reject""#, members), None);
    assert_eq!(ignoring(&format!(r#"{notes}, "approve", "reject""#), members), None);
    assert_eq!(ignoring(r#""approve.note""#, members), None);
    assert_eq!(
        ignoring(r#""approve.token", "reject.token""#, "Header approve = 2; Header reject = 3;"),
        None
    );
}
