//! What the build writes for one service with every sort of method, to be read by a person.

use crate::project::{Project, SHOP};

/// The lines from the one that starts with `first` up to the one that starts with `next`.
fn section(first: &str, next: &str) -> String {
    section_of(&Project::new(SHOP).build().unwrap()["shop.v1.rs"], first, next)
}

fn section_of(code: &str, first: &str, next: &str) -> String {
    let lines = code.lines().skip_while(|line| !line.trim_start().starts_with(first));
    lines.take_while(|line| !line.trim_start().starts_with(next)).collect::<Vec<_>>().join("\n")
}

#[test]
fn methods() {
    insta::assert_snapshot!(section("/// The methods of", "/// Generated client"));
}

#[test]
fn retrying_client() {
    insta::assert_snapshot!(section("/// A [`OrdersClient`]", "/// Generated server"));
}

#[test]
fn handler_trait_and_glue() {
    insta::assert_snapshot!(section("/// Generated server", "pub mod __orders_server"));
}

/// Two methods with `recovery`, beside a reserve method and a plain one without.
const RECOVERING: &str = r#"option (onceward.v1.service) = { idempotent: true mode: MODE_RESERVE };
rpc Pay(Req) returns (Req) { option (onceward.v1.method).recovery = { after: "5s" max_attempts: 3 }; }
rpc Recover(Req) returns (Req) { option (onceward.v1.method).recovery = {}; }
rpc Hold(Req) returns (Req);
rpc Get(Req) returns (Req) { option idempotency_level = NO_SIDE_EFFECTS; }"#;

#[test]
fn a_server_with_recovery() {
    let output = Project::service(RECOVERING).build().unwrap();
    insta::assert_snapshot!(section_of(&output["t.rs"], "/// Generated server", "pub mod __s_server"));
}

#[test]
fn a_method_with_a_version() {
    let project = Project::service(
        "option (onceward.v1.service) = { idempotent: true mode: MODE_RESERVE };
         rpc Changed(Req) returns (Req) { option (onceward.v1.method).version = { current: 3 oldest: 2 }; }
         rpc Unchanged(Req) returns (Req);",
    );
    insta::assert_snapshot!(section_of(&project.build().unwrap()["t.rs"], "static __SERVICE", "],"));
}

#[test]
fn the_error_for_a_forgotten_recover_names_the_fix() {
    let output = Project::service(RECOVERING).build().unwrap();
    let (_, hidden) = output["t.rs"].split_once("pub mod __s_server").unwrap();
    insta::assert_snapshot!(section_of(hidden, "#[diagnostic::on_unimplemented", ")]"));
}

#[test]
fn only_the_server_needs_the_recovery_feature() {
    let project = Project::service(RECOVERING);
    let checks = |builder| project.build_with(builder).unwrap()["t.rs"].matches("require_recovery!").count();
    assert_eq!(checks(project.builder().plain_servers().outbox_calls()), 1);
    assert_eq!(checks(project.builder().tonic(project.tonic().build_server(false))), 0);
}

#[test]
fn recovery_that_is_switched_off_leaves_no_trace() {
    let project = Project::new(SHOP);
    let off = project.builder().policy("shop.v1.Orders", "recovery {}");
    let off = off.policy("shop.v1.Orders.Pay", "recovery { enabled: false }");
    assert_eq!(project.build_with(off).unwrap(), project.build().unwrap());
}

#[test]
fn service_config() {
    insta::assert_snapshot!(Project::new(SHOP).build().unwrap()["shop.v1.Orders.service_config.json"]);
}

#[test]
fn outbox_calls_has_a_function_for_each_method_that_is_safe_to_repeat() {
    let project = Project::service(
        "rpc Keyed(Req) returns (Req) { option (onceward.v1.method).idempotent = true; }
         rpc Harmless(Req) returns (Req) { option idempotency_level = IDEMPOTENT; }
         rpc Overlaid(Req) returns (Req);
         rpc Unsafe(Req) returns (Req);
         rpc Forgetful(Req) returns (Req) { option (onceward.v1.method) = { idempotent: true mode: MODE_BEST_EFFORT }; }
         rpc Stream(stream Req) returns (Req) { option idempotency_level = IDEMPOTENT; }
         } message SCalls { message Inner {}",
    );
    assert!(!project.build().unwrap()["t.rs"].contains("Outgoing"));

    let builder = project.builder().tonic(project.tonic().emit_package(false)).outbox_calls();
    let code = project
        .build_with(builder.policy("t.S.Overlaid", "idempotent: true"))
        .unwrap()
        .remove("t.rs")
        .unwrap();
    let (module, _) = code.split_once("pub mod s_calls_ {").unwrap().1.split_once("pub mod").unwrap();
    let functions: Vec<_> =
        module.split("pub fn ").skip(1).map(|rest| rest.split_once('(').unwrap().0).collect();
    assert_eq!(functions, ["keyed", "harmless", "overlaid"]);
    // Whatever tonic makes of `emit_package`, the relay must call the path that its client does.
    let (path, _) = code.split_once("const PATH: &'static str = \"").unwrap().1.split_once('"').unwrap();
    assert!(code.contains(&format!("from_static(\"{path}Keyed\")")), "{path}");
}
