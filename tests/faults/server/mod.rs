//! One server process: the bank, right or wrong, and the controls that the test reaches it by.

mod bank;
mod control;
mod pool;
mod teller;
mod wrong;

use std::{env, io, sync::Arc, time::Duration};

use diesel::{PgConnection, SqliteConnection};
use diesel_async::pooled_connection::AsyncDieselConnectionManager;
use onceward::Runtime;
use onceward_test_protos::faults::{
    bank_methods::{PAY, PAY_OR_WAIT, TRANSFER},
    bank_plain_server,
    bank_server::BankServer,
    control_server::ControlServer,
};
use onceward_tests::{Sql, probe::listen, with_connection_type};
use tokio::time::sleep;
use tonic::service::Routes;

use self::{
    bank::RightBank,
    control::Controls,
    pool::ServerPool,
    teller::Teller,
    wrong::{Finishing, WrongBank},
};
pub use self::{pool::POOL_SIZE, wrong::Flaw};
use crate::driver::Driver;

pub const SWEEP_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    port: u16,
    database_url: String,
    provider_url: String,
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,
    #[arg(long)]
    flaw: Option<Flaw>,
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    #[arg(long)]
    max_in_flight: Option<usize>,
}

impl Options {
    fn is_on_sqlite(&self) -> bool {
        !self.database_url.contains("://")
    }
}

/// Serves until it is killed. With `ONCEWARD_LOG` set, it logs to standard error.
pub async fn serve(options: Options) -> anyhow::Result<()> {
    if env::var_os("ONCEWARD_LOG").is_some() {
        tracing_subscriber::fmt().with_writer(io::stderr).init();
    }
    let url = &options.database_url;
    match options.driver {
        Driver::DieselAsync => with_connection_type!(url, C => {
            serve_on(pool::deadpool(AsyncDieselConnectionManager::<C>::new(url))?, &options).await
        }),
        Driver::Blocking if options.is_on_sqlite() => {
            serve_on(pool::r2d2::<SqliteConnection>(url), &options).await
        }
        Driver::Blocking => serve_on(pool::r2d2::<PgConnection>(url), &options).await,
        Driver::Sqlx => serve_on(pool::sqlx(url)?, &options).await,
    }
}

async fn serve_on<P, C>(pool: P, options: &Options) -> anyhow::Result<()>
where
    P: onceward::Pool<Connection = C> + ServerPool + Clone + 'static,
    C: onceward::Connection + Sql,
{
    // The database may be down, as part of another fault.
    let runtime = loop {
        match build(pool.clone(), options).await {
            Ok(runtime) => break runtime,
            Err(error) => tracing::warn!(%error, "cannot start yet"),
        }
        sleep(Duration::from_millis(100)).await;
    };

    let (pool, teller) = (Arc::new(pool), Arc::new(Teller::new(&options.provider_url)?));
    let controls = Controls { pool: pool.clone(), runtime: runtime.clone(), teller: teller.clone() };
    let routes = Routes::new(ControlServer::new(controls));
    let routes = match options.flaw {
        None => routes.add_service(BankServer::new(runtime.wrap(RightBank::<C>::new(teller)))),
        Some(flaw) => {
            let bank = WrongBank { flaw, on_sqlite: options.is_on_sqlite(), pool, teller };
            routes.add_service(bank_plain_server::BankServer::new(Finishing(Arc::new(bank))))
        }
    };
    listen(options.port, routes).1.join_all().await;
    Ok(())
}

async fn build<P: onceward::Pool>(pool: P, options: &Options) -> anyhow::Result<Runtime<P::Connection>> {
    let mut builder = Runtime::builder()
        .database(pool)
        .migrate()
        .tenant(|call| Some(call.metadata().get("tenant")?.to_str().ok()?.to_owned()))
        .sweep_every(SWEEP_EVERY);
    if let Some(ttl) = options.ttl {
        builder = builder.ttl(TRANSFER, ttl).ttl(PAY, ttl).ttl(PAY_OR_WAIT, ttl);
    }
    if let Some(calls) = options.max_in_flight {
        builder = builder.max_in_flight(calls);
    }
    Ok(builder.build().await?)
}
