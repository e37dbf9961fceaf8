//! One message has one fingerprint however it is encoded, and no other message has it.

use fastrand::Rng;
use proptest::{collection::btree_map, prelude::*, sample::select, test_runner::RngSeed};
use prost::Message;

use super::{Node, RULES, SCHEMA, canonical, delimited, fingerprint, sorted, varint};

fn nodes() -> impl Strategy<Value = Node> {
    let text = || select(&["", "a", "b", "ab", "\0", "é"]).prop_map(str::to_owned);
    let number = || select(&[0_u32, 1, 127, 128, 300]);
    let counts = btree_map(number(), number().prop_map(u64::from), 0..3);
    let leaf = (number(), btree_map(text(), text(), 0..5), counts).prop_map(|(amount, labels, counts)| {
        Node { amount: amount.into(), labels, counts, ..Node::default() }
    });
    leaf.clone().prop_recursive(4, 24, 4, move |inner| {
        (leaf.clone(), prop::collection::vec(inner.clone(), 0..3), btree_map(text(), inner, 0..3))
            .prop_map(|(node, children, named)| Node { children, named, ..node })
    })
}

/// Encodes as any conforming encoder might: fields and entries in any order, and an entry's default
/// key or value written or not.
fn scramble(node: &Node, rng: &mut Rng) -> Vec<u8> {
    fn entry(number: u32, mut halves: [Vec<u8>; 2], rng: &mut Rng) -> Vec<u8> {
        for half in &mut halves {
            if half[1..] == [0] && rng.bool() {
                half.clear();
            }
        }
        rng.shuffle(&mut halves);
        delimited(number, halves.concat())
    }

    let mut fields = Vec::from_iter((node.amount > 0).then(|| varint(2, node.amount)));
    for (key, value) in &node.labels {
        fields.push(entry(3, [delimited(1, key), delimited(2, value)], rng));
    }
    for (key, value) in &node.named {
        fields.push(entry(5, [delimited(1, key), delimited(2, scramble(value, rng))], rng));
    }
    for (&key, &value) in &node.counts {
        fields.push(entry(6, [varint(1, key.into()), varint(2, value)], rng));
    }
    rng.shuffle(&mut fields);
    let mut next = 0;
    for child in &node.children {
        next = rng.usize(next..=fields.len()) + 1;
        fields.insert(next - 1, delimited(4, scramble(child, rng)));
    }
    fields.concat()
}

/// Makes one small change somewhere in the tree, or now and then none.
fn edit(node: &mut Node, rng: &mut Rng) {
    let below: Vec<_> = node.children.iter_mut().chain(node.named.values_mut()).collect();
    if let Some(child) = rng.choice(below).filter(|_| rng.bool()) {
        return edit(child, rng);
    }
    match rng.u8(..8) {
        0 => node.amount ^= 1,
        1 => node.labels.values_mut().take(1).for_each(|value| value.push('\0')),
        2 => node.labels = node.labels.iter().map(|(key, value)| (value.clone(), key.clone())).collect(),
        3 => _ = node.labels.insert(String::new(), String::new()),
        4 => node.children.reverse(),
        5 => node.children.push(Node::default()),
        6 => _ = node.named.insert(String::new(), Node::default()),
        _ => _ = node.counts.insert(0, 0),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn order_never_changes_a_fingerprint(node in nodes(), seed: u64) {
        let scrambled = scramble(&node, &mut Rng::with_seed(seed));
        prop_assert_eq!(&Node::decode(&*scrambled).unwrap(), &node);
        prop_assert_eq!(fingerprint(&scrambled), fingerprint(&node.encode_to_vec()));
    }

    #[test]
    fn every_change_does(node in nodes(), seed: u64) {
        let (mut edited, rng) = (node.clone(), &mut Rng::with_seed(seed));
        edit(&mut edited, rng);
        let same = fingerprint(&scramble(&node, rng)) == fingerprint(&scramble(&edited, rng));
        prop_assert_eq!(same, node == edited);
    }

    #[test]
    fn the_sorted_form_is_the_same_message_and_its_own_form(node in nodes(), seed: u64) {
        let form = sorted(RULES, &scramble(&node, &mut Rng::with_seed(seed))).unwrap();
        prop_assert_eq!(Node::decode(&*form).unwrap(), node);
        prop_assert_eq!(sorted(RULES, &form).unwrap(), form);
    }

    /// So the sorted form need not be made, as a rule.
    #[test]
    fn the_two_forms_are_equal_unless_one_says_that_it_is_rewritten(node in nodes(), seed: u64, extra in 0..4_u64) {
        let request = [varint(2, extra), scramble(&node, &mut Rng::with_seed(seed))].concat();
        let canonical = canonical(RULES, SCHEMA, &request).unwrap();
        prop_assert!(canonical.is_rewritten || canonical.form == sorted(RULES, &request).unwrap());
    }

    /// So what prost sends matches what 0.1.0 stored of it.
    #[test]
    fn the_two_forms_of_an_ordinary_encoding_are_equal(node in nodes(), seed: u64) {
        let form = canonical(RULES, SCHEMA, &scramble(&node, &mut Rng::with_seed(seed))).unwrap().form;
        prop_assert_eq!(form, sorted(RULES, &node.encode_to_vec()).unwrap());
    }
}
