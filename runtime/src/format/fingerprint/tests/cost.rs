//! A large request costs not much more, byte for byte, than a small one.

use std::time::Instant;

use prost::encoding::encode_varint;

use super::{Malformed, RULES, SCHEMA, delimited, sorted, under, varint};

/// tonic's limit by default. A debug build, which is ten times as slow, takes a quarter of it.
const LARGEST: usize = if cfg!(debug_assertions) { 1 << 20 } else { 4 << 20 };

/// Times one large request against 64 small ones, so that a busy machine slows both alike. A
/// quadratic cost would give a ratio of 64.
fn assert_near_linear(request: impl Fn(usize) -> Vec<u8>) {
    let (large, small) = (request(LARGEST), request(LARGEST / 64));
    assert!(large.len().abs_diff(LARGEST) < LARGEST / 100, "{}", large.len());
    let seconds = |request: &[u8], times| {
        let start = Instant::now();
        (0..times).for_each(|_| _ = under(RULES, SCHEMA, request));
        start.elapsed().as_secs_f64()
    };
    let mut ratios = (0..3).map(|_| seconds(&large, 1) / seconds(&small, 64));
    assert!(ratios.any(|ratio| dbg!(ratio) < 8.0));
}

#[test]
fn memory_stays_within_eight_times_the_request() {
    let repeated = |piece: &[u8]| piece.repeat(LARGEST / 4 / piece.len());
    let requests = [
        ("two fields in turn", repeated(&[0x78, 1, 0x70, 1])),
        ("the same, nested", delimited(4, repeated(&[0x78, 1, 0x70, 1]))),
        ("empty map entries", repeated(&[0x1a, 0])),
        ("two map keys in turn", repeated(&[0x1a, 3, 0x0a, 1, b'a', 0x1a, 0])),
        ("random map keys", tiny_entries(LARGEST / 4)),
        ("empty messages", repeated(&[0x22, 0])),
    ];
    for (name, request) in requests {
        let peak = allocation_counter::measure(|| _ = under(RULES, SCHEMA, &request)).bytes_max;
        let (size, tenths) = (request.len() as u64, peak * 10 / request.len() as u64);
        println!("{name}: {}.{} times", tenths / 10, tenths % 10);
        assert!((size / 2..=8 * size).contains(&peak), "{name}: {peak} bytes for {size}");
    }
}

fn tiny_entries(size: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..size / 7).flat_map(|_| [0x1a, 5, 0x0a, 3, rng.u8(..128), rng.u8(..128), rng.u8(..128)]).collect()
}

#[test]
fn tiny_map_entries_in_random_order() {
    assert_near_linear(tiny_entries);
}

/// Sorting compares one entry with all the others, so finding its key must not read all of it.
#[test]
fn a_huge_map_entry_with_no_key() {
    assert_near_linear(|size| {
        let count = size / 8192;
        let (mut places, mut comparisons) = ((0..count).collect::<Vec<_>>(), vec![0; count]);
        places.sort_unstable_by_key(|&place| {
            comparisons[place] += 1;
            (place == 0, place)
        });
        let most_compared = (1..count).max_by_key(|&place| comparisons[place]).unwrap();

        let mut entries = vec![vec![0x1a, 0]; count];
        entries[0] = super::label("a", "");
        entries[most_compared] = delimited(3, [vec![0x7b], [0x08, 1].repeat(size / 2), vec![0x7c]].concat());
        entries.concat()
    });
}

#[test]
fn headers_whose_lengths_all_change() {
    let header = delimited(7, [delimited(1, "a"), varint(2, 1)].concat());
    assert_near_linear(|size| header.repeat(size / header.len()));
}

#[test]
fn nesting_that_is_reordered_and_shortened_at_every_level() {
    let level = |inner, _| [delimited(4, inner), delimited(3, delimited(2, "")), varint(2, 1)].concat();
    assert_near_linear(|size| (0..99).fold(varint(15, 1).repeat(size / 2 - 300), level));
}

#[test]
fn nothing_but_nesting() {
    assert_near_linear(|size| {
        let mut backwards = Vec::new();
        while backwards.len() < size {
            let mut opening = vec![0x22];
            encode_varint(backwards.len() as u64, &mut opening);
            backwards.extend(opening.into_iter().rev());
        }
        backwards.reverse();
        backwards
    });
}

#[test]
fn nothing_but_nested_groups_is_refused() {
    for (start, end) in [(0x23, 0x24), (0x7b, 0x7c)] {
        let groups = [vec![start; LARGEST / 2], vec![end; LARGEST / 2]].concat();
        assert_eq!(sorted(RULES, &groups), Err(Malformed));
    }
}
