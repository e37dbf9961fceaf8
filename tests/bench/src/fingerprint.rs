//! A fingerprint against the least that reading a request costs: decoding it and hashing its bytes.

use std::{
    hint::black_box,
    sync::{Arc, LazyLock},
};

use onceward::__private::{
    Field, Kind, Label, MessageType,
    parsers::{Fingerprinter, Rules, Schema},
};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{
    bank::new_transfer,
    measure::{Caller, Schedule, Variant, closed_loop, compare},
    proto::TransferRequest,
};

/// As the build writes them for a transfer: the key is left out, and the labels are a map.
const RULES: Rules = Rules { shapes: &[&[(1, Field::Excluded), (6, Field::Map(None))]], root: 0 };

const TYPES: &[MessageType] = &[
    ("LabelsEntry", &[(1, Kind::Bytes, Label::Implicit), (2, Kind::Bytes, Label::Implicit)]),
    (
        "TransferRequest",
        &[
            (1, Kind::Bytes, Label::Implicit),
            (2, Kind::Int64, Label::Implicit),
            (3, Kind::Int64, Label::Implicit),
            (4, Kind::Int64, Label::Implicit),
            (5, Kind::Bytes, Label::Repeated),
            (6, Kind::Message(0), Label::Map),
        ],
    ),
];
static FINGERPRINTER: LazyLock<Fingerprinter> =
    LazyLock::new(|| Fingerprinter::new(RULES, Schema { types: TYPES, root: 1 }));

struct Work(fn(&[u8]), Arc<[u8]>);

impl Caller for Work {
    async fn call(&mut self) {
        self.0(black_box(&self.1));
    }
}

fn decode_and_hash(bytes: &[u8]) {
    black_box((TransferRequest::decode(bytes).expect("a transfer"), Sha256::digest(bytes)));
}

fn fingerprint(bytes: &[u8]) {
    black_box(FINGERPRINTER.fingerprint(bytes).expect("a transfer"));
}

pub async fn run(schedule: Schedule) {
    let text = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let without = TransferRequest { notes: (0..30).map(|_| text(31)).collect(), ..new_transfer() };
    let with = TransferRequest { labels: (0..30).map(|_| (text(9), text(18))).collect(), ..new_transfer() };
    for (title, request) in [("30 strings", without), ("30 map entries, unsorted", with)] {
        let bytes: Arc<[u8]> = request.encode_to_vec().into();
        let variants = [("decode and SHA-256", decode_and_hash as fn(&[u8])), ("fingerprint", fingerprint)];
        let variants = variants.map(|(name, work)| {
            let bytes = &bytes;
            Variant::new(name, move |length| closed_loop(length, 1, 100, move || Work(work, bytes.clone())))
        });
        let schedule = Schedule { turn: schedule.turn / 8, ..schedule };
        compare(&format!("A request of {} bytes with {title}", bytes.len()), schedule, &variants).await;
    }
}
