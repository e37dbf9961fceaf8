//! The hotel's handlers, and all that outlasts a release of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use onceward::{Error, Reservation, Result, Runtime, admin::Admin, testing::remote_call};
use onceward_test_protos::hotel::{Booking, Stay, hotel_client::HotelClient};
use onceward_test_protos::{hotel, second_hotel};
use onceward_tests::{Database, Engine, Sql, SqliteConnection, probe::listen};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, service::Routes, transport::Channel, transport::Endpoint};

/// One thing that a handler does.
#[derive(Clone, Debug)]
pub enum Part {
    Step {
        name: String,
        effect: String,
    },
    Remote {
        name: String,
        effect: String,
    },
    /// A step that always fails, which the handler tolerates.
    Tolerated(String),
    /// Work that is no step, such as a read from another service.
    Slow,
    Joined(Vec<Vec<Part>>),
    /// Two at a time.
    Buffered(Vec<Vec<Part>>),
    /// In another order on each attempt.
    Rotated(Vec<Part>),
}

impl Part {
    pub fn step(name: &str) -> Self {
        Self::Step { name: name.into(), effect: name.into() }
    }

    pub fn remote(name: &str) -> Self {
        Self::Remote { name: name.into(), effect: name.into() }
    }

    /// Each effect of `parts`, sorted.
    pub fn effects(parts: &[Self]) -> Vec<String> {
        let of_part = |part: &Self| match part {
            Self::Step { effect, .. } | Self::Remote { effect, .. } => vec![effect.clone()],
            Self::Tolerated(_) | Self::Slow => Vec::new(),
            Self::Joined(branches) | Self::Buffered(branches) => Self::effects(&branches.concat()),
            Self::Rotated(parts) => Self::effects(parts),
        };
        let mut effects: Vec<_> = parts.iter().flat_map(of_part).collect();
        effects.sort();
        effects
    }
}

/// What the handler does in each of its versions, from 1. With one, its proto has no `version`.
#[derive(Clone)]
pub struct Release {
    pub parts: Vec<Vec<Part>>,
}

impl Release {
    pub fn of(parts: Vec<Part>) -> Self {
        Self { parts: vec![parts] }
    }
}

/// The calls that the remote system has carried out: each stay, effect and idempotency key.
type RemoteCalls = Arc<Mutex<BTreeSet<(String, String, String)>>>;

pub struct Fixture {
    pub database: Database,
    remote: RemoteCalls,
}

pub struct Service {
    client: HotelClient<Channel>,
    pub admin: Admin,
    pub runtime: Runtime<SqliteConnection>,
    _server: JoinSet<()>,
}

impl Fixture {
    pub async fn new() -> Self {
        Self { database: Database::new(Engine::Sqlite).await, remote: Arc::default() }
    }

    pub async fn start(&self, release: &Release) -> Service {
        self.start_with_timeout(release, Duration::from_secs(30)).await
    }

    pub async fn start_with_timeout(&self, release: &Release, timeout: Duration) -> Service {
        let pool =
            deadpool::Pool::builder(AsyncDieselConnectionManager::new(self.database.url())).build().unwrap();
        let builder = Runtime::builder().database(pool).migrate().single_tenant().callers_share_keys();
        let runtime = builder.default_timeout(timeout).build().await.unwrap();
        let hotel = runtime.wrap(Hotel { release: release.clone(), remote: self.remote.clone() });
        let routes = if release.parts.len() == 1 {
            Routes::new(hotel::hotel_server::HotelServer::new(
                hotel::hotel_server::recover(hotel).await.unwrap(),
            ))
        } else {
            let hotel = second_hotel::hotel_server::recover(hotel).await.unwrap();
            Routes::new(second_hotel::hotel_server::HotelServer::new(hotel))
        };
        let (address, server) = listen(0, routes);
        let client = HotelClient::new(Endpoint::new(format!("http://{address}")).unwrap().connect_lazy());
        Service { client, admin: runtime.admin(), runtime, _server: server }
    }

    /// Each effect that the call with `key` has had, as often as it has had it, sorted.
    pub async fn effects(&self, key: &str) -> Vec<String> {
        let local = self.database.effects().await;
        let local =
            local.iter().filter_map(|row| row.strip_prefix(key)?.strip_prefix('/')).map(str::to_owned);
        let remote = self.remote.lock().unwrap();
        let mut effects: Vec<_> =
            local.chain(remote.iter().filter(|it| it.0 == key).map(|it| it.1.clone())).collect();
        effects.sort();
        effects
    }
}

impl Service {
    /// Gives the version that the handler ran as.
    pub async fn book(&self, has_recovery: bool, key: &str) -> Result<u32, Status> {
        self.send(has_recovery, Request::new(Stay { request_id: key.into() })).await
    }

    /// Has the attempt fail after this many parts, or just as the next one's remote call has had its effect.
    pub async fn fail_after(&self, has_recovery: bool, key: &str, parts: usize) {
        let mut request = Request::new(Stay { request_id: key.into() });
        request.metadata_mut().insert("x-fail-after", parts.into());
        assert_eq!(self.send(has_recovery, request).await.unwrap_err().message(), "on purpose");
    }

    async fn send(&self, has_recovery: bool, request: Request<Stay>) -> Result<u32, Status> {
        let mut client = self.client.clone();
        let reply =
            if has_recovery { client.book_with_recovery(request).await } else { client.book(request).await };
        Ok(reply?.into_inner().version)
    }
}

struct Hotel {
    release: Release,
    remote: RemoteCalls,
}

type Reserved = Reservation<SqliteConnection>;

macro_rules! handlers {
    ($package:ident) => {
        #[onceward::service]
        impl $package::hotel_server::Hotel for Hotel {
            async fn book(
                &self,
                request: Request<Stay>,
                reservation: &Reserved,
            ) -> Result<Response<Booking>> {
                self.serve(request, reservation).await
            }

            async fn book_with_recovery(
                &self,
                request: Request<Stay>,
                reservation: &Reserved,
            ) -> Result<Response<Booking>> {
                self.serve(request, reservation).await
            }
        }
    };
}

handlers!(hotel);
handlers!(second_hotel);

impl Hotel {
    async fn serve(&self, request: Request<Stay>, reservation: &Reserved) -> Result<Response<Booking>> {
        let (version, stay) = (reservation.version(), &request.get_ref().request_id);
        let parts = &self.release.parts[version as usize - 1];
        let Some(count) = request.metadata().get("x-fail-after") else {
            self.follow(stay, reservation, parts).await?;
            return Ok(Response::new(Booking { version }));
        };
        let (done, rest) = parts.split_at(count.to_str().unwrap().parse().unwrap());
        self.follow(stay, reservation, done).await?;
        let fail = || Err(Status::unavailable("on purpose").into());
        if let Some(Part::Remote { name, effect }) = rest.first() {
            let unanswered = async |key| self.call_remote(stay, effect, key).await.and_then(|()| fail());
            reservation.remote::<(), _>(name, unanswered).await?;
        }
        fail().map(|()| Response::new(Booking::default()))
    }

    fn follow<'a>(
        &'a self,
        stay: &'a str,
        reservation: &'a Reserved,
        parts: &'a [Part],
    ) -> BoxFuture<'a, Result<()>> {
        let each = move |branches: &'a [Vec<Part>]| -> Vec<_> {
            branches.iter().map(|branch| self.follow(stay, reservation, branch)).collect()
        };
        Box::pin(async move {
            for part in parts {
                match part {
                    Part::Step { name, effect } => {
                        let insert = format!("INSERT INTO effects (label) VALUES ('{stay}/{effect}')");
                        reservation.step(name, async |tx| Sql::execute(tx, &insert).await).await?;
                    }
                    Part::Remote { name, effect } => {
                        reservation
                            .remote(name, async |key| self.call_remote(stay, effect, key).await)
                            .await?;
                    }
                    Part::Tolerated(name) => {
                        _ = reservation
                            .step::<(), _>(name, async |_| Err(Status::not_found("").into()))
                            .await;
                    }
                    Part::Slow => tokio::time::sleep(Duration::from_millis(30)).await,
                    Part::Joined(branches) => _ = try_join_all(each(branches)).await?,
                    Part::Buffered(branches) => {
                        stream::iter(each(branches)).buffered(2).try_collect::<()>().await?;
                    }
                    Part::Rotated(parts) => {
                        let mut rotated = parts.clone();
                        rotated.rotate_right((reservation.attempt() as usize - 1) % parts.len());
                        reservation.in_any_order(self.follow(stay, reservation, &rotated)).await?;
                    }
                }
            }
            Ok(())
        })
    }

    async fn call_remote(&self, stay: &str, effect: &str, key: String) -> Result<()> {
        let carry_out =
            async { _ = self.remote.lock().unwrap().insert((stay.into(), effect.into(), key.clone())) };
        remote_call(effect, &key, stay, carry_out).await.map_err(Error::internal)
    }
}
