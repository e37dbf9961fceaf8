//! The user's own tonic and prost settings hold for a service with a policy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use onceward::{Reservation, ResponseExt, Runtime};
use onceward_codegen_tests::{CODECS, DESCRIPTOR_SET, Money, codec, elsewhere, stubs, types, well_known};
use prost::Name;
use prost::bytes::Bytes;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status};
use tonic_reflection::pb::v1 as reflection;

use crate::support::serve;

struct Echo;

type Reply<T> = Result<Response<T>, Status>;

macro_rules! echo {
    ($($package:ident)::+, $blob:ty, $money:ty, $empty:ty) => {
        #[onceward::service]
        impl $($package)::+::store_server::Store for Echo {
            async fn put(&self, request: Request<$blob>) -> Reply<$blob> {
                Ok(Response::new(request.into_inner()))
            }

            async fn pin(&self, request: Request<$money>, _: &Reservation) -> Reply<$money> {
                Ok(Response::new(request.into_inner()))
            }

            type ScanStream = BoxStream<$blob>;

            async fn scan(&self, _: Request<$empty>) -> Reply<Self::ScanStream> {
                Ok(Response::new(Box::pin(tokio_stream::empty())))
            }
        }
    };
}

echo!(types::store, types::store::Blob, Money, ());
echo!(codec, codec::Blob, codec::Money, ());
echo!(elsewhere, codec::Blob, codec::Money, ());
echo!(
    well_known::store,
    well_known::store::Blob,
    well_known::store::Money,
    well_known::google::protobuf::Empty
);

#[tokio::test]
async fn messages_take_the_types_that_were_asked_for() {
    use types::store::{Blob, store_client::StoreClient, store_server::StoreServer};

    let blob = Blob {
        request_id: Bytes::from_static(b"\xff\0"),
        data: Bytes::from_static(b"data"),
        tags: BTreeMap::from([("a".into(), 1)]),
        price: Some(Box::new(Money { cents: 5 })),
    };
    assert!(blob > Blob::default());
    assert_eq!(Blob::full_name(), "store.Blob");

    let channel = serve(Routes::new(StoreServer::new(Runtime::in_memory().wrap(Echo))));
    let client = onceward::Client::default().wrap(StoreClient::new(channel));
    for replay in [false, true] {
        let reply = client.put(blob.clone()).await.unwrap();
        assert_eq!((reply.get_ref(), reply.is_replay()), (&blob, replay));
        let reply = onceward::with_key("k", client.pin(Money { cents: 7 })).await.unwrap();
        assert_eq!((reply.get_ref().cents, reply.is_replay()), (7, replay));
    }
}

#[tokio::test]
async fn a_protobuf_codec_of_ones_own_carries_replays() {
    let channel = serve(Routes::new(codec::store_server::StoreServer::new(Runtime::in_memory().wrap(Echo))));
    let mut client = elsewhere::store_client::StoreClient::new(channel);
    let blob = codec::Blob { request_id: b"k".into(), ..codec::Blob::default() };
    for replay in [false, true] {
        assert_eq!(client.put(blob.clone()).await.unwrap().is_replay(), replay);
    }
    assert_eq!(CODECS.load(Ordering::Relaxed), 2);
}

#[onceward::service]
impl stubs::store_server::Store for Echo {
    async fn put(self: Arc<Self>, request: Request<stubs::Blob>) -> Reply<stubs::Blob> {
        Ok(Response::new(request.into_inner()))
    }
}

#[tonic::async_trait]
impl stubs::store_plain_server::Store for Echo {
    async fn put(self: Arc<Self>, request: Request<stubs::Blob>) -> Reply<stubs::Blob> {
        Ok(Response::new(request.into_inner()))
    }
}

#[tokio::test]
async fn stubs_and_arc_self_work_on_the_guarded_server_and_the_plain_one() {
    let guarded = Routes::new(stubs::store_server::StoreServer::new(Runtime::in_memory().wrap(Echo)));
    let plain = Routes::new(stubs::store_plain_server::StoreServer::new(Echo));
    for (routes, replays) in [(guarded, true), (plain, false)] {
        let mut client = stubs::store_client::StoreClient::new(serve(routes));
        let blob = stubs::Blob { request_id: b"k".into(), ..stubs::Blob::default() };
        client.put(blob.clone()).await.unwrap();
        assert_eq!(client.put(blob).await.unwrap().is_replay(), replays);
        assert_eq!(client.pin(stubs::Money::default()).await.unwrap_err().code(), Code::Unimplemented);
        assert_eq!(client.scan(()).await.unwrap_err().code(), Code::Unimplemented);
    }
}

#[tokio::test]
async fn reflection_shows_our_options_and_other_tools() {
    use reflection::server_reflection_request::MessageRequest;
    use reflection::server_reflection_response::MessageResponse;

    let server =
        tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTOR_SET);
    let channel = serve(Routes::new(server.build_v1().unwrap()));
    let files = ["google/protobuf/descriptor.proto", "onceward/v1/options.proto", "vendor/acme/audit.proto"];
    let requests = files.map(|file| MessageRequest::FileByFilename(file.into())).into_iter();
    let requests = requests.chain([MessageRequest::FileContainingSymbol("Legacy".into())]);
    let requests = requests.map(|request| reflection::ServerReflectionRequest {
        host: String::new(),
        message_request: Some(request),
    });
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(channel);
    let mut replies = client.server_reflection_info(tokio_stream::iter(requests)).await.unwrap().into_inner();

    let mut pool = prost_reflect::DescriptorPool::new();
    while let Some(reply) = replies.message().await.unwrap() {
        let Some(MessageResponse::FileDescriptorResponse(reply)) = reply.message_response else {
            panic!("{reply:?}");
        };
        pool.decode_file_descriptor_proto(&*reply.file_descriptor_proto[0]).unwrap();
    }
    let options =
        pool.get_service_by_name("Legacy").unwrap().methods().next().unwrap().options().to_text_format();
    assert!(options.contains("[onceward.v1.method]{idempotent:true,mode:MODE_BEST_EFFORT,"), "{options}");
    assert!(options.contains("[acme.audit]{level:2,"), "{options}");
}
