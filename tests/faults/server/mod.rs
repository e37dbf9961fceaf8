//! One server process: the bank or the clearing service, right or wrong, and the controls that the test reaches it by.

mod bank;
mod bookings;
mod clearing;
mod control;
mod metadata;
mod payments;
mod pool;
mod spans;
mod teller;
mod webhooks;
mod wrong;

use std::{env, io, sync::Arc, time::Duration};

use diesel::{PgConnection, SqliteConnection};
use diesel_async::{AsyncPgConnection, pooled_connection::AsyncDieselConnectionManager};
use onceward::{BuildError, Connection, Keyring, PostgresConnection, Runtime, RuntimeBuilder};
use onceward_test_protos::faults::{
    bank_methods::{PAY, PAY_OR_WAIT, TRANSFER},
    bank_plain_server,
    bank_server::BankServer,
    control_server::ControlServer,
    webhooks_server::WebhooksServer,
};
use onceward_tests::{Sql, probe::listen, with_connection_type};
use tokio::time::sleep;
use tonic::service::Routes;
use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};

use self::{
    bank::RightBank,
    control::Controls,
    pool::ServerPool,
    spans::OpenSpans,
    teller::Teller,
    webhooks::Webhooks,
    wrong::{Finishing, WrongBank},
};
pub use self::{
    bookings::BOOKING_TIMEOUT,
    pool::{POOL_SIZE, deadpool},
    teller::key_of,
};
use crate::{driver::Driver, flaw::Flaw};

pub const SWEEP_EVERY: Duration = Duration::from_millis(250);

/// The first three are also the last release's arguments.
#[derive(clap::Args)]
pub struct Options {
    port: u16,
    database_url: String,
    provider_url: String,
    /// Adds the bank's methods that need an outbox, and relays to the clearing service here
    #[arg(long)]
    clearing_url: Option<String>,
    /// Serves the clearing service in place of the bank, and relays to the bank here
    #[arg(long)]
    bank_url: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,
    #[arg(long)]
    flaw: Option<Flaw>,
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    #[arg(long)]
    max_in_flight: Option<usize>,
    #[arg(long)]
    synchronous_replays: bool,
    #[arg(long)]
    encrypt: bool,
}

impl Options {
    fn is_on_sqlite(&self) -> bool {
        !self.database_url.contains("://")
    }
}

/// Serves until it is killed. With `ONCEWARD_LOG` set, it logs to standard error.
pub async fn serve(options: Options) -> anyhow::Result<()> {
    let spans = OpenSpans::default();
    let log = env::var_os("ONCEWARD_LOG").map(|_| fmt::layer().with_writer(io::stderr));
    tracing_subscriber::registry().with(LevelFilter::INFO).with(spans.clone()).with(log).init();

    let (url, start) = (&options.database_url, (&options, spans));
    match options.driver {
        Driver::DieselAsync if url.starts_with("postgres:") => {
            let manager = AsyncDieselConnectionManager::<AsyncPgConnection>::new(url);
            serve_on(deadpool(manager)?, on_postgres, start).await;
        }
        Driver::DieselAsync => with_connection_type!(url, C => {
            serve_on(deadpool(AsyncDieselConnectionManager::<C>::new(url))?, |it, _| it, start).await;
        }),
        Driver::Blocking if options.is_on_sqlite() => {
            serve_on(pool::r2d2::<SqliteConnection>(url), |it, _| it, start).await;
        }
        Driver::Blocking => serve_on(pool::r2d2::<PgConnection>(url), on_postgres, start).await,
        Driver::Sqlx => serve_on(pool::sqlx(url)?, on_postgres, start).await,
    }
    Ok(())
}

/// Applies the settings that only one engine has.
type Configure<C> = fn(RuntimeBuilder<C>, &Options) -> RuntimeBuilder<C>;

fn on_postgres<C: PostgresConnection>(builder: RuntimeBuilder<C>, options: &Options) -> RuntimeBuilder<C> {
    if options.synchronous_replays { builder.synchronous_replays() } else { builder }
}

async fn serve_on<P, C>(pool: P, configure: Configure<C>, (options, spans): (&Options, OpenSpans))
where
    P: onceward::Pool<Connection = C> + ServerPool + Clone + 'static,
    C: Connection + Sql,
{
    let runtime = until_ok(async || configure(builder(pool.clone(), options), options).build().await).await;
    let (pool, teller) = (Arc::new(pool), Arc::new(Teller::new(&options.provider_url)));
    let routes = match &options.bank_url {
        Some(bank_url) => Routes::new(clearing::start(&runtime, teller.clone(), bank_url).await),
        None => bank_routes(&runtime, pool.clone(), teller.clone(), options).await,
    };
    if options.flaw == Some(Flaw::HoldsThePool) && options.bank_url.is_some() {
        let pool = pool.clone();
        tokio::spawn(async move { pool::hold(&*pool, Duration::from_secs(15)).await });
    }
    let controls = ControlServer::new(Controls { pool, runtime, teller, spans });
    listen(options.port, routes.add_service(controls)).1.join_all().await;
}

async fn bank_routes<C: Connection + Sql>(
    runtime: &Runtime<C>,
    pool: Arc<dyn ServerPool>,
    teller: Arc<Teller>,
    options: &Options,
) -> Routes {
    let mut routes =
        Routes::new(WebhooksServer::new(Webhooks { runtime: runtime.clone(), teller: teller.clone() }));
    if let Some(clearing_url) = &options.clearing_url {
        routes = routes.add_service(
            payments::start(runtime, teller.clone(), (clearing_url, &options.provider_url), options.flaw)
                .await,
        );
    }
    match options.flaw.filter(|flaw| flaw.replaces_dedup()) {
        None => routes.add_service(BankServer::new(runtime.wrap(RightBank::<C>::new(teller)))),
        Some(flaw) => {
            let bank = WrongBank { flaw, on_sqlite: options.is_on_sqlite(), pool, teller };
            routes.add_service(bank_plain_server::BankServer::new(Finishing(Arc::new(bank))))
        }
    }
}

fn builder<P: onceward::Pool>(pool: P, options: &Options) -> RuntimeBuilder<P::Connection> {
    let mut builder = Runtime::builder()
        .database(pool)
        .migrate()
        .tenant(metadata::tenant)
        .caller(metadata::tenant)
        .save_context(metadata::save)
        .restore_context(metadata::restore)
        .sweep_every(SWEEP_EVERY);
    if let Some(ttl) = options.ttl {
        builder = builder.ttl(TRANSFER, ttl).ttl(PAY, ttl).ttl(PAY_OR_WAIT, ttl);
    }
    if let Some(calls) = options.max_in_flight {
        builder = builder.max_in_flight(calls);
    }
    if options.encrypt { builder.encrypt(keyring()) } else { builder }
}

pub fn keyring() -> Keyring {
    onceward_tests::keyring("a", "a").parse().expect("the keyring is valid")
}

/// Repeats a part of starting up. The database may be down, as part of another fault.
async fn until_ok<T>(start: impl AsyncFn() -> Result<T, BuildError>) -> T {
    loop {
        match start().await {
            Ok(started) => return started,
            Err(error) => tracing::warn!(%error, "cannot start yet"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}
