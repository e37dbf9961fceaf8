//! The JSON for other languages' clients retries only what is safe without a look at the key.

use serde_json::{Value, json};

use crate::project::Project;

/// The entry for the method of a service with this rpc and overlay.
fn entry(rpc: &str, policy: &str) -> Value {
    let project = Project::service(rpc);
    let output = project.build_with(project.builder().policy("t.S", policy)).unwrap();
    let config: Value = serde_json::from_str(&output["t.S.service_config.json"]).unwrap();
    config["methodConfig"][0].clone()
}

const UNARY: &str = "rpc M(Req) returns (Req);";
const KEYED: &str = "idempotent: true dedup { require_key: true }";

#[test]
fn only_safe_calls_are_retried() {
    let level =
        |reply, level| format!("rpc M(Req) returns ({reply}) {{ option idempotency_level = {level}; }}");
    for (rpc, policy, retried) in [
        (UNARY, KEYED, true),
        (UNARY, "idempotent: true mode: MODE_RESERVE recovery {}", true),
        (&level("Req", "NO_SIDE_EFFECTS"), "", true),
        (&level("Req", "IDEMPOTENT"), "", true),
        (UNARY, "", false),
        (UNARY, "retry { max_attempts: 3 }", false),
        (UNARY, "idempotent: true", false),
        (&level("stream Req", "NO_SIDE_EFFECTS"), "", false),
        (UNARY, &format!("{KEYED} retry {{ enabled: false }}"), false),
        (UNARY, &format!("{KEYED} retry {{ max_attempts: 1 }}"), false),
    ] {
        assert_eq!(entry(rpc, policy)["retryPolicy"].is_object(), retried, "{rpc} {policy}");
    }
}

#[test]
fn it_carries_the_protos_numbers() {
    let retry =
        r#"max_attempts: 4 initial_backoff: "250ms" max_backoff: "1m" multiplier: 1 codes: CODE_CANCELLED"#;
    assert_eq!(
        entry(UNARY, &format!(r#"{KEYED} timeout: "1m30s" retry {{ {retry} }}"#)),
        json!({
            "name": [{ "service": "t.S", "method": "M" }],
            "timeout": "90s",
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.250s",
                "maxBackoff": "60s",
                "backoffMultiplier": 1.0,
                "retryableStatusCodes": ["CANCELLED"],
            },
        })
    );
}

#[test]
fn the_timeout_is_the_one_that_our_own_client_uses() {
    assert_eq!(entry(UNARY, "")["timeout"], "30s");
    assert_eq!(entry(UNARY, r#"timeout: "none""#), Value::Null);
    assert_eq!(entry("rpc M(stream Req) returns (Req);", r#"timeout: "1s""#), Value::Null);
}

#[test]
fn it_goes_where_it_is_asked_to() {
    let project = Project::service(UNARY);
    let builder = project.builder().policy("t.S", KEYED).service_config_dir(project.path("new/dir"));
    assert_eq!(project.build_with(builder).unwrap().into_keys().collect::<Vec<_>>(), ["t.rs"]);
    assert!(project.path("new/dir/t.S.service_config.json").is_file());
}
