//! What `calls show` and `outbox show` print of requests and replies.

use std::fs;

use prost_reflect::{DescriptorPool, DynamicMessage};
use tempfile::NamedTempFile;

use crate::support::*;

/// The probe's service, with secrets in its reply and in the types that its request's `Any` can hold.
const PROTO: &str = r#"syntax = "proto3"; package probe.v1;
    import "google/protobuf/any.proto";
    import "google/protobuf/timestamp.proto";
    service Local { rpc Transact(Command) returns (Reply); rpc Steps(Command) returns (Reply); }
    message Command { int64 amount = 3; google.protobuf.Any payload = 8; }
    message Reply { repeated string notes = 2 [debug_redact = true]; }
    message Card { string holder = 1; string number = 2 [debug_redact = true]; }
    message Wallet {
        Card main = 1;
        repeated Card spares = 2;
        map<int32, Card> by_slot = 3;
        repeated google.protobuf.Any extras = 4;
        map<string, string> pins = 5 [debug_redact = true];
        oneof backup { Card hidden = 6 [debug_redact = true]; }
        google.protobuf.Timestamp opened = 7;
    }"#;

/// Leaves a parked call and a call in the outbox, each with an `Any` that `payload` gives in text format.
/// Returns the command that shows each, and the name of its payload there.
async fn leave(
    node: &Node,
    program: &Program,
    set: &NamedTempFile,
    payload: &str,
) -> [(String, &'static str); 2] {
    let pool = DescriptorPool::decode(&*fs::read(set).unwrap()).unwrap();
    let command = pool.get_message_by_name("probe.v1.Command").unwrap();
    let command = DynamicMessage::parse_text_format(command, &format!("amount: 7 payload {{ {payload} }}"));
    let mut call = Call::to(STEPS);
    call.command = command.unwrap().transcode_to().unwrap();

    node.send(&Call::to(TRANSACT).doing([send(&call)])).await.unwrap();
    let queued = program.column("outbox list", "id").await.remove(0);
    node.send(&call.key("key").doing([step("hold", [write("key")]), fail_with(Code::NotFound)]))
        .await
        .unwrap_err();
    let set = format!("--descriptor-set {}", set.path().display());
    [
        (format!("calls show --method {STEPS} --tenant {TENANT} --key key {set}"), "request"),
        (format!("outbox show {queued} {set}"), "payload"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn redacted_fields_of_a_request_are_hidden_at_any_depth() {
    let (_database, node, program) = sqlite().await;
    let set = descriptor_set_of(PROTO);
    let card = r#"{ holder: "Ada" number: "secret" }"#;
    let wallet = format!(
        r#"[type.googleapis.com/probe.v1.Wallet] {{
            main {card} spares {card} by_slot {{ key: 1 value {card} }} hidden {card} opened {{ seconds: 60 }}
            extras {{ [type.googleapis.com/probe.v1.Card] {card} }} pins {{ key: "secret" value: "secret" }}
        }}"#
    );
    let expected = |number: &str, pins: Value, hidden: Value| {
        let card = json!({ "holder": "Ada", "number": number });
        let packed =
            json!({ "@type": "type.googleapis.com/probe.v1.Card", "holder": "Ada", "number": number });
        json!({ "amount": "7", "payload": {
            "@type": "type.googleapis.com/probe.v1.Wallet", "main": card, "spares": [card], "bySlot": { "1": card },
            "extras": [packed], "pins": pins, "hidden": hidden, "opened": "1970-01-01T00:01:00Z",
        } })
    };

    for (show, name) in leave(&node, &program, &set, &wallet).await {
        let table = program.run(&show).await.succeeds();
        assert!(table.contains("Ada") && !table.contains("secret"), "{table}");
        let hidden = expected("[REDACTED]", json!("[REDACTED]"), json!("[REDACTED]"));
        assert_eq!(program.json(&show).await[name]["content"], hidden);
        let whole =
            expected("secret", json!({ "secret": "secret" }), json!({ "holder": "Ada", "number": "secret" }));
        assert_eq!(program.json(&format!("{show} --show-redacted")).await[name]["content"], whole);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_is_redacted_by_the_option_or_by_an_enum_value_that_has_it() {
    let (_database, node, program) = sqlite().await;
    node.send(&Call::to(TRANSACT).key("key").doing([note("secret")])).await.unwrap();
    let by_enum = PROTO.replace("notes = 2 [debug_redact = true]", "notes = 2 [(privacy) = PRIVATE]")
        + r#"import "google/protobuf/descriptor.proto";
        enum Privacy { PUBLIC = 0; PRIVATE = 1 [debug_redact = true]; }
        extend google.protobuf.FieldOptions { Privacy privacy = 50000; }"#;
    let public = by_enum.replace("(privacy) = PRIVATE", "(privacy) = PUBLIC, debug_redact = false");
    for (proto, notes) in
        [(PROTO, json!("[REDACTED]")), (&by_enum, json!("[REDACTED]")), (&public, json!(["secret"]))]
    {
        let set = descriptor_set_of(proto);
        let call = format!("--method {TRANSACT} --tenant {TENANT} --key key");
        let shown =
            program.json(&format!("calls show {call} --descriptor-set {}", set.path().display())).await;
        assert_eq!(shown["reply"]["content"], json!({ "notes": notes }));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_any_that_cannot_be_decoded_is_shown_by_its_type_and_size() {
    let (_database, node, program) = sqlite().await;
    let set = descriptor_set_of(PROTO);
    let wallet = r#"[type.googleapis.com/probe.v1.Wallet] {
        main { holder: "Ada" }
        extras { type_url: "example.com/other.Unknown" value: "secret" }
        extras { type_url: "example.com/probe.v1.Card" value: "secret" }
    }"#;
    for (show, name) in leave(&node, &program, &set, wallet).await {
        let shown = program.json(&show).await;
        let wallet = &shown[name]["content"]["payload"];
        assert_eq!(wallet["main"]["holder"], "Ada");
        let error = "the descriptor set does not have this type";
        assert_eq!(
            wallet["extras"][0],
            json!({ "@type": "example.com/other.Unknown", "@size": 6, "@error": error })
        );
        assert!(wallet["extras"][1]["@error"].as_str().unwrap().contains("does not fit"), "{shown}");
        assert!(!shown.to_string().contains("secret"), "{shown}");
    }
}
