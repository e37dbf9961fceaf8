//! A handler that has not changed never trips the rule on steps, wherever it crashes.

use onceward::testing::CrashTest;

use super::{Fixture, Part, Release, Service};

fn survives_every_crash(parts: Vec<Part>) {
    println!("{parts:?}");
    let (expected, release) = (Part::effects(&parts), Release::of(parts));
    CrashTest::new(Fixture::new, async |fixture| fixture.start(&release).await).run(
        async |hotel: &Service| hotel.book(false, "key").await,
        async |fixture, answer| {
            assert_eq!(answer.unwrap(), 1);
            assert_eq!(fixture.effects("key").await, expected);
        },
    );
}

#[test]
fn a_tolerated_failure_before_a_stored_step() {
    survives_every_crash(vec![Part::Tolerated("optional".into()), Part::step("a"), Part::step("b")]);
}

#[test]
fn a_slow_branch_whose_step_is_stored_beside_a_quick_one_whose_next_is_new() {
    let (slow, quick) = (vec![Part::Slow, Part::step("a")], vec![Part::remote("b")]);
    survives_every_crash(vec![Part::Joined(vec![
        vec![Part::Slow, Part::Slow, Part::step("c")],
        slow,
        quick,
    ])]);
}

#[test]
fn steps_whose_order_varies() {
    survives_every_crash(vec![Part::Rotated(["a", "b", "c"].map(Part::step).into()), Part::step("d")]);
}

/// Makes handlers that mix sequences, joins, buffers and tolerated failures.
struct Generator {
    random: fastrand::Rng,
    names: usize,
}

impl Generator {
    /// Parts with `size` steps and remotes between them.
    fn sequence(&mut self, mut size: usize) -> Vec<Part> {
        let mut parts = Vec::new();
        while size > 0 {
            self.names += 1;
            let (name, taken) = (self.names.to_string(), self.random.usize(1..=size));
            match self.random.u8(..4) {
                0 => parts.push(Part::Tolerated(format!("optional {name}"))),
                1 if taken == 1 => parts.push(Part::Slow),
                _ => {}
            }
            parts.push(match (taken, self.random.u8(..4)) {
                (1, 0) => Part::remote(&name),
                (1, _) => Part::step(&name),
                (_, 0 | 1) => Part::Joined(self.branches(taken)),
                _ => Part::Buffered(self.branches(taken)),
            });
            size -= taken;
        }
        parts
    }

    /// At least two.
    fn branches(&mut self, size: usize) -> Vec<Vec<Part>> {
        let (mut branches, mut left) = (Vec::new(), size);
        while left > 0 {
            let taken = self.random.usize(1..=left.min(size - 1));
            branches.push(self.sequence(taken));
            left -= taken;
        }
        branches
    }
}

fn generated(seeds: std::ops::Range<u64>, size: usize) {
    for seed in seeds {
        survives_every_crash(Generator { random: fastrand::Rng::with_seed(seed), names: 0 }.sequence(size));
    }
}

#[test]
fn generated_handlers() {
    generated(0..4, 4);
}

#[test]
#[ignore = "takes a few minutes"]
fn many_generated_handlers() {
    generated(4..44, 6);
}
