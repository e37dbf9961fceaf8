//! Two requests under one key match exactly when they mean the same, however they are encoded.

mod encodings;

use fastrand::Rng;
use onceward::{Effect, Method, Reason, Refusal, Reservation, ResponseExt, Result, Runtime};
use onceward_test_protos::fingerprint::{
    DESCRIPTOR_SET, Decision, Form, Legacy, Remark,
    decision::Verdict,
    forms_methods::SUBMIT,
    forms_server::{Forms, FormsServer},
    legacy::Payer,
    reviews_methods::DECIDE,
    reviews_server::{Reviews, ReviewsServer},
};
use onceward_tests::{Call, Client, Encoded, probe::listen};
use prost::Message;
use prost_reflect::DescriptorPool;
use prost_types::Any;
use tokio::task::JoinSet;
use tonic::{Request, Response, service::Routes};

struct Handlers;

#[onceward::service]
impl Forms for Handlers {
    async fn submit(&self, _: Request<Form>) -> Result<Response<()>> {
        Ok(Response::new(()))
    }
}

#[onceward::service]
impl Reviews for Handlers {
    async fn decide(&self, _: Request<Decision>, _: &Reservation) -> Result<Response<()>> {
        Ok(Response::new(()))
    }
}

struct Server(Client, #[expect(dead_code, reason = "it serves until dropped")] JoinSet<()>);

/// What became of a second request under a key.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Second {
    Replayed,
    Reused,
    Unverifiable,
}

impl Server {
    fn start() -> Self {
        let runtime = Runtime::in_memory();
        let routes = Routes::new(FormsServer::new(runtime.wrap(Handlers)))
            .add_service(ReviewsServer::new(runtime.wrap(Handlers)));
        let (address, task) = listen(0, routes);
        Self(Client::new(address), task)
    }

    /// Sends both under one new key.
    async fn compare(&self, method: Method, first: &[u8], second: &[u8]) -> Second {
        let call = Call::to(method).header("idempotency-key", &fastrand::u128(..).to_string());
        let send = |bytes: &[u8]| self.0.exchange::<_, ()>(&call, Encoded(bytes.to_vec()));
        assert!(!send(first).await.unwrap().is_replay());
        let status = match send(second).await {
            Ok(reply) if reply.is_replay() => return Second::Replayed,
            answer => answer.expect_err("the handler should not run again"),
        };
        match Refusal::from_status(&status).map(|refusal| (refusal.reason(), refusal.effect())) {
            Some((Reason::KeyReused, Effect::None)) => Second::Reused,
            Some((Reason::KeyUnverifiable, Effect::Earlier)) => Second::Unverifiable,
            _ => panic!("{status:?}"),
        }
    }
}

fn decision(verdict: impl Into<Option<Verdict>>) -> Vec<u8> {
    Decision { verdict: verdict.into(), ..Decision::default() }.encode_to_vec()
}

#[tokio::test]
async fn the_member_of_a_oneof_counts_though_all_within_it_is_ignored() {
    let server = Server::start();
    let requests = |note: &str| {
        let remark = || Remark { note: note.into() };
        [decision(Verdict::Approve(remark())), decision(Verdict::Reject(remark())), decision(None)]
    };
    for (index, first) in requests("looks fine").iter().enumerate() {
        for note in ["", "on second thought"] {
            for (other, second) in requests(note).iter().enumerate() {
                let expected = if index == other { Second::Replayed } else { Second::Reused };
                assert_eq!(server.compare(DECIDE, first, second).await, expected, "{index} then {other}");
            }
        }
    }
}

#[tokio::test]
async fn of_two_members_of_a_oneof_the_last_counts() {
    let server = Server::start();
    let [approve, defer, comment] =
        [Verdict::Approve(Remark::default()), Verdict::DeferDays(3), Verdict::Comment("ignored".into())]
            .map(decision);
    for (first, second) in [(&approve, &defer), (&defer, &approve), (&defer, &comment)] {
        let both = [&**first, second].concat();
        assert_eq!(server.compare(DECIDE, &both, second).await, Second::Replayed);
        assert_eq!(server.compare(DECIDE, first, &both).await, Second::Reused);
        assert_eq!(server.compare(DECIDE, &both, &[&**second, first].concat()).await, Second::Reused);
    }
}

#[tokio::test]
async fn a_nested_oneof_may_come_last_as_go_writes_it() {
    let oneof = Legacy { payer: Some(Payer::Card("visa".into())), ..Legacy::default() }.encode_to_vec();
    let limit = Legacy { limit: Some(5), ..Legacy::default() }.encode_to_vec();
    let [ascending, go] = [[&*oneof, &limit], [&limit, &oneof]].map(|fields| {
        let mut form = Vec::new();
        prost::encoding::bytes::encode(21, &fields.concat(), &mut form);
        form
    });
    assert_eq!(Server::start().compare(SUBMIT, &ascending, &go).await, Second::Replayed);
}

#[tokio::test]
async fn a_mismatch_within_an_any_that_cannot_be_read_accuses_nobody() {
    let server = Server::start();
    let request = |name: &str, keys: [&str; 2], end: &[u8]| {
        let entry =
            |key: &str| Form { labels: [(key.into(), "1".into())].into(), ..Form::default() }.encode_to_vec();
        let value = [&keys.map(entry).concat(), end].concat();
        let payload = Some(Any { type_url: format!("type.googleapis.com/{name}"), value });
        Form { payload, ..Form::default() }.encode_to_vec()
    };
    for (name, end, reordered, changed) in [
        ("fingerprint.v1.Form", &b""[..], Second::Replayed, Second::Reused),
        ("elsewhere.Unknown", b"", Second::Unverifiable, Second::Unverifiable),
        ("fingerprint.v1.Form", b"\xff not protobuf", Second::Unverifiable, Second::Unverifiable),
    ] {
        for (keys, expected) in
            [(["a", "b"], Second::Replayed), (["b", "a"], reordered), (["a", "c"], changed)]
        {
            let (first, second) = (request(name, ["a", "b"], end), request(name, keys, end));
            assert_eq!(server.compare(SUBMIT, &first, &second).await, expected, "{name} {keys:?}");
        }
    }
}

/// prost-reflect's decoder is the judge of what a request means.
#[tokio::test]
async fn any_two_encodings_match_exactly_when_they_decode_to_one_message() {
    let (server, pool) = (Server::start(), DescriptorPool::decode(DESCRIPTOR_SET).unwrap());
    let form = pool.get_message_by_name("fingerprint.v1.Form").unwrap();
    let mut different = 0;
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let message = encodings::random(&form, rng, 0);
        let (first, second) = (encodings::scramble(&message, rng), encodings::scramble(&message, rng));
        assert_eq!(
            encodings::decode(&form, &first),
            encodings::decode(&form, &message.encode_to_vec()),
            "seed {seed}"
        );
        assert_eq!(server.compare(SUBMIT, &first, &second).await, Second::Replayed, "seed {seed}");
        assert_eq!(
            server.compare(SUBMIT, &message.encode_to_vec(), &first).await,
            Second::Replayed,
            "seed {seed}"
        );

        let edited = encodings::scramble(&encodings::edit(message, rng), rng);
        let same = encodings::decode(&form, &first) == encodings::decode(&form, &edited);
        let expected = if same { Second::Replayed } else { Second::Reused };
        assert_eq!(server.compare(SUBMIT, &first, &edited).await, expected, "seed {seed}");
        different += usize::from(!same);
    }
    assert!((150..390).contains(&different), "{different} edits changed the message");
}
