//! The services of `resilience.proto` on SQLite, for the tests of limits, breakers and the client.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use diesel_async::{
    SimpleAsyncConnection,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool},
};
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use onceward::{Method, Reason, Refusal, Reservation, Result, Runtime, RuntimeBuilder};
use onceward_test_protos::resilience::{
    Act, Job, Receipt,
    bank_service_server::{BankService, BankServiceServer},
    guarded_service_server::{GuardedService, GuardedServiceServer},
    limited_service_server::{LimitedService, LimitedServiceServer},
    stream_service_server::{StreamService, StreamServiceServer},
};
use onceward_tests::{Call, Client, Database, Engine, SqliteConnection, probe::listen, soon};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time,
};
use tonic::{Code, Request, Response, Status, Streaming, service::Routes, transport::Channel};

pub const HOUR: Duration = Duration::from_secs(3600);

pub type Answer = Result<Response<Receipt>, Status>;
pub type Builder = RuntimeBuilder<SqliteConnection>;

/// A running server. It takes the tenant from `x-tenant` metadata, or else calls it `acme`.
pub struct Desk {
    pub address: SocketAddr,
    pub database: Database,
    pub pool: Pool<SqliteConnection>,
    pub runtime: Runtime<SqliteConnection>,
    clerk: Arc<Clerk>,
    _server: JoinSet<()>,
}

impl Desk {
    pub async fn open() -> Self {
        Self::with(|builder| builder).await
    }

    pub async fn with(tune: impl FnOnce(Builder) -> Builder) -> Self {
        let database = Database::new(Engine::Sqlite).await;
        let pool =
            Pool::builder(AsyncDieselConnectionManager::new(database.url())).max_size(4).build().unwrap();
        let builder = Runtime::builder().database(pool.clone()).migrate().no_sweep().tenant(|call| {
            Some(call.metadata().get("x-tenant").map_or("acme", |name| name.to_str().unwrap()).to_owned())
        });
        let runtime = tune(builder).build().await.unwrap();
        let clerk = Arc::new(Clerk { runs: watch::Sender::default(), leave: Semaphore::new(0) });
        let routes = Routes::new(LimitedServiceServer::new(runtime.wrap_arc(clerk.clone())))
            .add_service(StreamServiceServer::new(runtime.wrap_arc(clerk.clone())))
            .add_service(GuardedServiceServer::new(runtime.wrap_arc(clerk.clone())))
            .add_service(BankServiceServer::new(runtime.wrap_arc(clerk.clone())));
        let (address, server) = listen(0, routes);
        Self { address, database, pool, runtime, clerk, _server: server }
    }

    pub fn channel(&self) -> Channel {
        Client::new(self.address).channel()
    }

    /// Sends one attempt, with no timer on this side. Dropping the future hangs up.
    pub fn send(&self, method: Method, job: Job) -> BoxFuture<'static, Answer> {
        self.send_as(Call::to(method), job)
    }

    /// The same, with the method and metadata of `call`.
    pub fn send_as(&self, call: Call, job: Job) -> BoxFuture<'static, Answer> {
        let (client, mut task) = (Client::new(self.address), JoinSet::new());
        task.spawn(async move { client.exchange(&call, job).await });
        Box::pin(async move { task.join_next().await.unwrap().unwrap() })
    }

    /// The name of each job whose handler has begun, in order.
    pub fn runs(&self) -> Vec<String> {
        self.clerk.runs.borrow().clone()
    }

    pub async fn until_runs(&self, count: usize) {
        let mut runs = self.clerk.runs.subscribe();
        soon("the handler begins", runs.wait_for(|runs| runs.len() >= count)).await.unwrap();
    }

    /// Lets the handler that has been held longest go on.
    pub fn let_go(&self) {
        self.clerk.leave.add_permits(1);
    }
}

pub fn job(act: Act) -> Job {
    Job { act: act.into(), ..Job::default() }
}

pub fn failing(code: Code) -> Job {
    Job { code: code.into(), ..job(Act::Fail) }
}

pub fn keyed(key: &str, mut job: Job) -> Job {
    (job.request_id, job.name) = (key.to_owned(), key.to_owned());
    job
}

/// The wait of a refusal for `reason`, which must be the same in its details and its pushback.
#[track_caller]
pub fn wait_of<T: std::fmt::Debug>(answer: Result<T, Status>, reason: Reason) -> Duration {
    let status = answer.unwrap_err();
    let refusal = Refusal::from_status(&status).unwrap_or_else(|| panic!("not a refusal: {status:?}"));
    assert_eq!(refusal.reason(), reason);
    let wait = refusal.retry_after().unwrap();
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), &wait.as_millis().to_string());
    wait
}

/// Whether `wait` is `whole`, less the real time that a test may take.
pub fn is_nearly(wait: Duration, whole: Duration) -> bool {
    wait <= whole && wait + HOUR / 30 > whole
}

/// Moves a single-threaded test's clock on. It is not left paused, or it would leap to the next
/// timer whenever a socket had nothing to read.
pub async fn skip(span: Duration) {
    time::pause();
    time::advance(span).await;
    time::resume();
}

struct Clerk {
    runs: watch::Sender<Vec<String>>,
    leave: Semaphore,
}

impl Clerk {
    async fn work(&self, job: Job) -> Result<Response<Receipt>> {
        let mut run = 0;
        self.runs.send_modify(|runs| {
            runs.push(job.name.clone());
            run = runs.len() as u64;
        });
        match job.act() {
            Act::Fail => return Err(Status::new(job.code.into(), "on purpose").into()),
            Act::Panic => panic!("on purpose"),
            Act::FindNothing => return Err(diesel::result::Error::NotFound.into()),
            Act::Hold => self.leave.acquire().await.unwrap().forget(),
            Act::Unspecified | Act::BreakConstraint | Act::BadSql => {}
        }
        Ok(Response::new(Receipt { run, name: job.name }))
    }

    async fn write(&self, job: Job, tx: &mut SqliteConnection) -> Result<Response<Receipt>> {
        let sql = match job.act() {
            Act::BreakConstraint => "INSERT INTO counters VALUES (1, 0)".to_owned(),
            Act::BadSql => "INSERT INTO nowhere VALUES (1)".to_owned(),
            _ => format!("INSERT INTO effects VALUES ('{}')", job.name),
        };
        let receipt = self.work(job).await?;
        tx.batch_execute(&sql).await?;
        Ok(receipt)
    }
}

#[onceward::service]
impl LimitedService for Clerk {
    async fn tokens(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn leaky(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn fixed(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn sliding(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn per_tenant(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn unset(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn exempt(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }
}

type Receipts = BoxStream<'static, Result<Receipt, Status>>;

#[onceward::service]
impl StreamService for Clerk {
    type WatchStream = Receipts;
    type ChatStream = Receipts;

    async fn watch(&self, request: Request<Job>) -> Result<Response<Receipts>> {
        let receipt = self.work(request.into_inner()).await?;
        Ok(receipt.map(|receipt| tokio_stream::iter(vec![Ok(receipt); 10]).boxed()))
    }

    async fn upload(&self, request: Request<Streaming<Job>>) -> Result<Response<Receipt>> {
        let (mut jobs, mut last) = (request.into_inner(), Response::new(Receipt::default()));
        while let Some(job) = jobs.message().await? {
            last = self.work(job).await?;
        }
        Ok(last)
    }

    async fn chat(&self, request: Request<Streaming<Job>>) -> Result<Response<Receipts>> {
        let answer = |job: Result<Job, Status>| match job? {
            job if job.act() == Act::Fail => Err(Status::new(job.code.into(), "on purpose")),
            job => Ok(Receipt { run: 0, name: job.name }),
        };
        Ok(Response::new(request.into_inner().map(answer).boxed()))
    }
}

#[onceward::service]
impl GuardedService for Clerk {
    async fn plain(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn transact(&self, request: Request<Job>, tx: &mut SqliteConnection) -> Result<Response<Receipt>> {
        self.write(request.into_inner(), tx).await
    }

    async fn reserve(&self, request: Request<Job>, _: &Reservation) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn by_rate(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }
}

#[onceward::service]
impl BankService for Clerk {
    async fn transfer(&self, request: Request<Job>, tx: &mut SqliteConnection) -> Result<Response<Receipt>> {
        self.write(request.into_inner(), tx).await
    }

    async fn settle(&self, request: Request<Job>, tx: &mut SqliteConnection) -> Result<Response<Receipt>> {
        self.write(request.into_inner(), tx).await
    }

    async fn charge(&self, request: Request<Job>, _: &Reservation) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn append(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }

    async fn balance(&self, request: Request<Job>) -> Result<Response<Receipt>> {
        self.work(request.into_inner()).await
    }
}
