use onceward::__private as __;

// What onceward-build 0.1.0 generates.
static SERVICE: __::ServiceSpec = __::ServiceSpec::new(&[__::MethodSpec::unary("t.S.M")], &[]);

// What any later one does.
__::onceward_and_onceward_build_must_be_the_same_release!("0.1.100");

fn main() {}
