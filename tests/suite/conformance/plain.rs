//! Methods that need no database: timeouts at every level, streams, and two services on one struct.

use std::{future::pending, sync::Arc};

use futures_util::{StreamExt, stream};
use onceward::{RequestExt, Runtime, RuntimeBuilder};
use onceward_test_protos::timing::{
    Ask, Tell,
    ask::{Behaviour, Header},
    defaulted_methods::{GET, PUT, PUT_NESTED},
    defaulted_server::{Defaulted, DefaultedServer},
    timed_client::TimedClient,
    timed_methods::{CHAT, DOWNLOAD, INHERITED, OFF, OVERLAID, OWN, UPLOAD},
    timed_server::{Timed, TimedServer},
};
use tokio::{sync::watch, task::JoinSet};
use tonic::{
    Request, Response, Streaming, client::Grpc, codegen::BoxStream, service::Routes, transport::Channel,
};
use tonic_prost::ProstCodec;

use crate::support::prelude::*;

const SHORT: Duration = Duration::from_millis(200);

type Told = Result<Response<Tell>, Status>;
type Tells = Result<Response<BoxStream<Tell>>, Status>;

/// Each handler or stream that hangs holds a receiver of this.
#[derive(Clone, Default)]
struct Handlers(watch::Sender<()>);

impl Handlers {
    async fn behave(self, ask: Ask, tell: Tell) -> Result<Tell, Status> {
        let _hanging = self.0.subscribe();
        match ask.behaviour() {
            Behaviour::Unspecified => Ok(tell),
            Behaviour::Hang => pending().await,
            Behaviour::Panic => panic!("oops"),
        }
    }

    async fn hanging(&self, count: usize) {
        eventually(&format!("{count} handlers hang"), async || self.0.receiver_count() == count).await;
    }

    async fn answer(&self, request: Request<Ask>) -> Told {
        let tell = time_left(&request);
        self.clone().behave(request.into_inner(), tell).await.map(Response::new)
    }
}

/// Rounded up to ten seconds, which leaves that long for a call to reach its handler.
fn time_left<T>(request: &Request<T>) -> Tell {
    Tell { seconds_left: request.time_left().map(|left| left.as_secs().next_multiple_of(10)) }
}

#[onceward::service]
impl Timed for Handlers {
    type DownloadStream = BoxStream<Tell>;
    type ChatStream = BoxStream<Tell>;

    async fn inherited(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn own(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn overlaid(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn off(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn download(&self, request: Request<Ask>) -> Tells {
        let tell = time_left(&request);
        let second = stream::once(self.clone().behave(request.into_inner(), tell));
        Ok(Response::new(stream::iter([Ok(tell)]).chain(second).boxed()))
    }

    async fn upload(&self, request: Request<Streaming<Ask>>) -> Told {
        let tell = time_left(&request);
        request.into_inner().count().await;
        Ok(Response::new(tell))
    }

    async fn chat(&self, request: Request<Streaming<Ask>>) -> Tells {
        let tell = time_left(&request);
        Ok(Response::new(request.into_inner().map(move |_| Ok(tell)).boxed()))
    }
}

#[onceward::service]
impl Defaulted for Handlers {
    async fn get(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn put(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }

    async fn put_nested(&self, request: Request<Ask>) -> Told {
        self.answer(request).await
    }
}

fn routes(runtime: &Runtime, handlers: &Arc<Handlers>) -> Routes {
    Routes::new(TimedServer::new(runtime.wrap_arc(handlers.clone())))
        .add_service(DefaultedServer::new(runtime.wrap_arc(handlers.clone())))
}

struct Served {
    handlers: Arc<Handlers>,
    client: Client,
    _server: JoinSet<()>,
}

impl Served {
    fn on(runtime: &Runtime) -> Self {
        let handlers = Arc::<Handlers>::default();
        let (address, server) = probe::listen(0, routes(runtime, &handlers));
        Self { handlers, client: Client::new(address), _server: server }
    }

    async fn with(settings: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) -> Self {
        Self::on(&settings(Runtime::builder().single_tenant().callers_share_keys()).build().await.unwrap())
    }

    async fn ask(&self, call: &Call, ask: Ask) -> Told {
        soon("it is answered", self.client.exchange(call, ask)).await
    }

    /// A stream's first reply reads as a unary one, and one request is a stream too.
    async fn seconds_left<const N: usize>(&self, methods: [onceward::Method; N]) -> Vec<Option<u64>> {
        let ask = async |method| self.ask(&Call::to(method), Ask::default()).await.executed().seconds_left;
        join_all(methods.map(ask)).await
    }

    fn streams(&self) -> TimedClient<Channel> {
        TimedClient::new(self.client.channel())
    }
}

fn behaving(behaviour: Behaviour) -> Ask {
    Ask { behaviour: behaviour.into(), header: None }
}

#[tokio::test]
async fn the_nearest_level_that_sets_a_timeout_wins() {
    let served = Served::on(&Runtime::in_memory());
    let unary = [GET, PUT, INHERITED, OWN, OVERLAID, OFF];
    assert_eq!(served.seconds_left(unary).await, [Some(30), Some(30), Some(50), Some(70), Some(90), None]);
    assert_eq!(served.seconds_left([DOWNLOAD, UPLOAD, CHAT]).await, [None, None, Some(70)]);
}

#[tokio::test]
async fn a_runtime_default_yields_to_the_proto_and_an_override_beats_it() {
    let seconds = Duration::from_secs;
    let served = Served::with(|it| {
        it.default_timeout(seconds(110))
            .timeout(OVERLAID, seconds(130))
            .timeout(OFF, seconds(150))
            .timeout(OWN, None)
    });
    let left = served.await.seconds_left([GET, PUT, INHERITED, DOWNLOAD, OVERLAID, OFF, OWN]).await;
    assert_eq!(left, [Some(110), Some(110), Some(50), None, Some(130), Some(150), None]);
}

#[tokio::test]
async fn an_idempotent_method_always_has_a_timeout() {
    let served = Served::with(|it| it.default_timeout(None)).await;
    assert_eq!(served.seconds_left([GET, PUT]).await, [None, Some(30)]);
}

/// With no socket between the client and the service, the clock can be paused and the times are exact.
#[tokio::test(start_paused = true)]
async fn the_earlier_of_the_two_limits_ends_the_call_and_its_handler() {
    let runtime =
        Runtime::builder().single_tenant().callers_share_keys().timeout(OWN, SHORT).build().await.unwrap();
    let handlers = Arc::<Handlers>::default();
    let mut server = Grpc::new(routes(&runtime, &handlers));
    // A caller's deadline is answered a twentieth and a millisecond early, ahead of tonic's own timer.
    let early = Duration::from_millis(189);
    for (call, expected) in [
        (Call::to(OWN), SHORT),
        (Call::to(OWN).deadline(HOUR), SHORT),
        (Call::to(GET).deadline(SHORT), early),
        (Call::to(OFF).deadline(SHORT), early),
    ] {
        let started = tokio::time::Instant::now();
        let told: Told =
            server.unary(call.carrying(behaving(Behaviour::Hang)), call.path(), ProstCodec::default()).await;
        told.refused(Reason::Timeout);
        assert_eq!(started.elapsed(), expected, "{call:?}");
        handlers.hanging(0).await;
    }
}

#[tokio::test]
async fn our_answer_to_a_callers_deadline_comes_just_before_tonics() {
    let served = Served::on(&Runtime::in_memory());
    let (call, mut ours) = (Call::to(GET).deadline(SHORT), 0);
    for _ in 0..5 {
        let status = within(SHORT, served.ask(&call, behaving(Behaviour::Hang))).await.unwrap_err();
        ours += usize::from(status.code() == Code::DeadlineExceeded);
    }
    assert!(ours >= 3, "only a stalled server lets tonic answer first");
}

#[tokio::test]
async fn any_grpc_timeout_header_is_survived() {
    let served = Served::on(&Runtime::in_memory());
    for (value, left) in [
        ("20S", 20),
        ("20000m", 20),
        ("20000000u", 20),
        ("1M", 50),
        ("99999999H", 50),
        ("", 50),
        ("S", 50),
        ("-1S", 50),
        ("5x", 50),
    ] {
        let told = served.ask(&Call::to(INHERITED).header("grpc-timeout", value), Ask::default()).await;
        assert_eq!(told.executed().seconds_left, Some(left), "{value:?}");
    }
}

#[tokio::test]
async fn a_caller_that_leaves_cancels_its_call_or_stream() {
    let served = Served::on(&Runtime::in_memory());
    let call = Call::to(OFF);
    tokio::select! {
        answer = served.ask(&call, behaving(Behaviour::Hang)) => panic!("{answer:?}"),
        () = served.handlers.hanging(1) => {}
    }
    served.handlers.hanging(0).await;

    let download = served.streams().download(behaving(Behaviour::Hang)).await.unwrap();
    served.handlers.hanging(1).await;
    drop(download);
    served.handlers.hanging(0).await;
}

#[tokio::test]
async fn a_streams_timeout_covers_the_whole_stream() {
    let served =
        Served::with(|it| it.timeout(DOWNLOAD, BRIEF).timeout(UPLOAD, BRIEF).timeout(CHAT, BRIEF)).await;
    let trickle = || stream::repeat(()).then(|()| tokio::time::sleep(SHORT / 10)).map(|()| Ask::default());
    let ends_in_time = async |opened: Result<Response<Streaming<Tell>>, Status>| {
        let mut replies: Vec<_> = within(BRIEF, opened.unwrap().into_inner().collect()).await;
        refusal(&replies.pop().unwrap().unwrap_err(), Reason::Timeout);
        assert!(!replies.is_empty() && replies.iter().all(Result::is_ok));
    };
    tokio::join!(
        async { ends_in_time(served.streams().download(behaving(Behaviour::Hang)).await).await },
        async { ends_in_time(served.streams().chat(trickle()).await).await },
        async { within(BRIEF, served.streams().upload(trickle())).await.refused(Reason::Timeout) },
    );
    served.handlers.hanging(0).await;
}

#[tokio::test]
async fn a_panic_is_internal_in_a_handler_and_in_a_stream() {
    let served = Served::on(&Runtime::in_memory());
    served.ask(&Call::to(GET), behaving(Behaviour::Panic)).await.refused(Reason::HandlerFailed);
    let mut replies = served.streams().download(behaving(Behaviour::Panic)).await.unwrap().into_inner();
    assert!(replies.message().await.unwrap().is_some());
    refusal(&replies.message().await.unwrap_err(), Reason::HandlerFailed);
    served.ask(&Call::to(GET), Ask::default()).await.executed();
}

#[tokio::test]
async fn authorize_guards_every_call_shape() {
    let deny = async |call: &onceward::Call| {
        Err(Status::permission_denied(call.message::<Ask>().is_some().to_string()))
    };
    let served = Served::with(|it| it.authorize(deny)).await;
    for (method, has_message) in [(GET, "true"), (DOWNLOAD, "true"), (UPLOAD, "false"), (CHAT, "false")] {
        let status = served.ask(&Call::to(method), Ask::default()).await.failed(Code::PermissionDenied);
        assert_eq!(status.message(), has_message);
    }
}

#[tokio::test]
async fn a_key_can_be_nested_or_in_metadata_alone_and_means_nothing_to_a_plain_method() {
    let served = Served::on(&Runtime::in_memory());
    let in_metadata = |method| Call::to(method).header("idempotency-key", "key");
    for _ in 0..2 {
        served.ask(&in_metadata(GET), Ask::default()).await.executed();
    }
    served.ask(&in_metadata(PUT), Ask::default()).await.executed();
    served.ask(&in_metadata(PUT), Ask::default()).await.replayed();

    let nested = Ask { header: Some(Header { token: "key".into() }), ..Ask::default() };
    served.ask(&Call::to(PUT_NESTED), nested).await.executed();
    served.ask(&in_metadata(PUT_NESTED), Ask::default()).await.replayed();
}
