use onceward::__private as __;

__::onceward_and_onceward_build_must_be_the_same_release!("0.1.100");

fn main() {}
