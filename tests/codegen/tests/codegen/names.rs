//! Protos that plain tonic builds, and that a generator could trip over.

use std::sync::atomic::{AtomicI64, Ordering};

use onceward::{Reason, Reservation, ResponseExt, Runtime};
use onceward_codegen_tests::{constructors, dialer, legacy, names};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::support::{Sqlite, Tally, serve};

#[derive(Default)]
struct Service(AtomicI64);

type Reply<T> = Result<Response<T>, Status>;

/// Declares `Keywords`, with handlers that reply with their own names.
macro_rules! keywords {
    ($($name:ident $(($extra:ty))?),*) => {
        #[onceward::service]
        impl names::keywords_server::Keywords for Service {
            $(async fn $name(&self, _: Request<names::Request>, $(_: $extra)?) -> Reply<names::Result> {
                Ok(Response::new(names::Result { called: stringify!($name).into() }))
            })*

            async fn r#move(&self, _: Request<names::Request>, _: &mut Sqlite) -> Reply<names::Status> {
                Ok(Response::new(names::Status {}))
            }

            type LoopStream = tokio_stream::Once<Result<names::Response, Status>>;

            async fn r#loop(&self, _: Request<names::Request>) -> Reply<Self::LoopStream> {
                Ok(Response::new(tokio_stream::once(Ok(names::Response {}))))
            }
        }

        #[tokio::test]
        #[allow(deprecated)]
        async fn methods_may_be_named_like_keywords_and_trait_methods() {
            use names::keywords_client::{KeywordsClient, KeywordsRetryingClient as Client};

            let tally = Tally::new().await;
            let server = names::keywords_server::KeywordsServer::new(tally.runtime.wrap(Service::default()));
            let client = Client::new(KeywordsClient::new(serve(Routes::new(server))));
            let request = || names::Request { request_id: "k".into() };
            for replay in [false, true] {
                $(
                    let reply = Client::$name(&client, request()).await.unwrap();
                    assert_eq!((&*reply.get_ref().called, reply.is_replay()), (stringify!($name), replay));
                )*
                assert_eq!(client.r#move(request()).await.unwrap().is_replay(), replay);
            }
            assert!(client.r#loop(request()).await.unwrap().get_mut().message().await.unwrap().is_some());
        }
    };
}

keywords!(r#type, self_, super_(&Reservation), r#gen, clone, into, wrap, get_http_url2);

#[test]
fn constants_carry_the_protos_own_spelling() {
    for (method, name) in [
        (names::keywords_methods::TYPE, "awkward.names.Keywords.Type"),
        (names::keywords_methods::SELF_, "awkward.names.Keywords.Self"),
        (names::keywords_methods::GET_HTTP_URL2, "awkward.names.Keywords.getHTTPUrl2"),
        (names::lower_camel_api_methods::SNAKE_CASE, "awkward.names.lowerCamelAPI.snake_case"),
        (names::c_methods::CONNECTION, "awkward.names.C.Connection"),
        (names::payment_methods_::LIST, "awkward.names.Payment.List"),
        (legacy::legacy_methods::PLANT, "Legacy.Plant"),
    ] {
        assert_eq!(method.name(), name);
    }
}

#[onceward::service]
impl names::lower_camel_api_server::LowerCamelApi for Service {
    async fn nothing(&self, _: Request<()>) -> Reply<()> {
        Ok(Response::new(()))
    }

    async fn text(&self, request: Request<String>) -> Reply<prost_types::Struct> {
        Ok(Response::new(prost_types::Struct { fields: [(request.into_inner(), true.into())].into() }))
    }

    async fn snake_case(&self, _: Request<names::request::Inner>) -> Reply<names::Method> {
        Ok(Response::new(names::Method {}))
    }
}

#[tokio::test]
async fn well_known_types_may_be_requests_and_replies() {
    use names::lower_camel_api_client::LowerCamelApiClient;

    let server = names::lower_camel_api_server::LowerCamelApiServer::new(
        Runtime::in_memory().wrap(Service::default()),
    );
    let client = onceward::Client::default().wrap(LowerCamelApiClient::new(serve(Routes::new(server))));
    for replay in [false, true] {
        assert_eq!(onceward::with_key("k", client.nothing(())).await.unwrap().is_replay(), replay);
        let reply = onceward::with_key("k", client.text("a".to_owned())).await.unwrap();
        assert_eq!((reply.get_ref().fields.contains_key("a"), reply.is_replay()), (true, replay));
    }
}

#[onceward::service]
impl constructors::factory_server::Factory for Service {
    async fn new(&self, request: Request<constructors::Order>) -> Reply<constructors::Order> {
        Ok(Response::new(request.into_inner()))
    }

    async fn connect(&self, _: Request<constructors::Order>) -> Reply<constructors::Order> {
        Err(Status::aborted("connect"))
    }

    async fn from_arc(&self, _: Request<constructors::Order>) -> Reply<constructors::Order> {
        Err(Status::aborted("from_arc"))
    }
}

#[onceward::service]
impl dialer::dialer_server::Dialer for Service {
    async fn connect(&self, request: Request<dialer::Line>) -> Reply<dialer::Line> {
        Ok(Response::new(request.into_inner()))
    }
}

#[tokio::test]
async fn methods_may_be_named_like_constructors() {
    let runtime = Runtime::in_memory();
    let routes =
        Routes::new(constructors::factory_server::FactoryServer::new(runtime.wrap(Service::default())))
            .add_service(dialer::dialer_server::DialerServer::new(runtime.wrap(Service::default())));
    let channel = serve(routes);
    let dialer = onceward::Client::default().wrap(dialer::dialer_client::DialerClient::new(channel.clone()));
    let mut factory = tonic::client::Grpc::new(channel);
    for replay in [false, true] {
        assert_eq!(
            dialer.connect(dialer::Line { request_id: "k".into() }).await.unwrap().is_replay(),
            replay
        );

        factory.ready().await.unwrap();
        let order = Request::new(constructors::Order { request_id: "k".into() });
        let path = "/awkward.constructors.Factory/New".parse().unwrap();
        let reply: Reply<constructors::Order> =
            factory.unary(order, path, tonic_prost::ProstCodec::default()).await;
        assert_eq!(reply.unwrap().is_replay(), replay);
    }
}

#[onceward::service]
impl legacy::legacy_server::Legacy for Service {
    async fn plant(&self, _: Request<legacy::Tree>) -> Reply<legacy::Count> {
        Ok(Response::new(legacy::Count { runs: self.0.fetch_add(1, Ordering::Relaxed) + 1 }))
    }
}

#[tokio::test]
async fn a_recursive_proto2_request_is_fingerprinted_to_its_leaves() {
    use legacy::Tree;

    let note = |note: &str| Tree { note: Some(note.into()), ..Tree::default() };
    let tree = |ignored: &str, deep: &str| {
        // Each new `HashMap` has an order of its own.
        let grafts = (0..20).map(|n| (n.to_string(), Tree { branches: vec![note(deep)], ..Tree::default() }));
        let graft = Tree { grafts: grafts.collect(), ..Tree::default() };
        Tree {
            header: Some(legacy::tree::Header { token: b"k".into() }),
            branches: vec![note(ignored), Tree { branches: vec![graft], ..Tree::default() }],
            ..Tree::default()
        }
    };
    let server = legacy::legacy_server::LegacyServer::new(Runtime::in_memory().wrap(Service::default()));
    let client = onceward::Client::default()
        .wrap(legacy::legacy_client::LegacyClient::new(serve(Routes::new(server))));
    for ignored in ["first", "second", "third"] {
        assert_eq!(client.plant(tree(ignored, "leaf")).await.unwrap().get_ref().runs, 1);
    }
    assert_eq!(
        client.plant(tree("first", "other leaf")).await.unwrap_err().reason(),
        Some(Reason::KeyReused)
    );
}
