//! What the build writes for one service with every sort of method, to be read by a person.

use crate::project::{Project, SHOP};

/// The lines from the one that starts with `first` up to the one that starts with `next`.
fn section(first: &str, next: &str) -> String {
    let output = Project::new(SHOP).build().unwrap();
    let lines = output["shop.v1.rs"].lines().skip_while(|line| !line.trim_start().starts_with(first));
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

#[test]
fn service_config() {
    insta::assert_snapshot!(Project::new(SHOP).build().unwrap()["shop.v1.Orders.service_config.json"]);
}
