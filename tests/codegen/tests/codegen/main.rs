//! Generated code and `#[onceward::service]`, as a user's crate meets them.

mod attribute;
mod like_async_trait;
mod names;
mod settings;
mod support;

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/codegen/ui/*.rs");
}
