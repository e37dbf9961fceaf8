//! The bank on synchronous diesel: plain, by hand and under onceward.

use diesel::{
    connection::SimpleConnection,
    prelude::*,
    r2d2::{self, ConnectionManager, CustomizeConnection, Pool},
};
use onceward::{Blocking, BlockingConnection};
use prost::Message;
use tokio::{sync::Semaphore, task::spawn_blocking};
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    bank::{self, CLIENTS, SQLITE_SETUP, Served, accounts, internal, transfers},
    by_hand::{self, idempotency_keys},
    prepared::Prepared,
    proto::{TransferRequest, TransferResponse, bank_plain_server, bank_server},
};

/// onceward keeps one connection as its spare. With one extra, no variant's clients queue for the pool.
const POOL_SIZE: usize = CLIENTS + 1;

/// A call's whole transaction. The inner error is a refusal.
type Handler<C> = fn(&mut C, &TransferRequest) -> QueryResult<Result<TransferResponse, Status>>;

/// A bank without onceward. Each call visits a blocking thread once, for its checkout and its transaction.
struct Baseline<C: BlockingConnection> {
    pool: Pool<ConnectionManager<C>>,
    /// SQLite has one writer, and is fastest when the others queue in the process.
    writers: Semaphore,
    handler: Handler<C>,
}

#[tonic::async_trait]
impl<C: BlockingConnection> bank_plain_server::Bank for Baseline<C> {
    async fn transfer(
        &self,
        request: Request<TransferRequest>,
    ) -> Result<Response<TransferResponse>, Status> {
        let _permit = self.writers.acquire().await.map_err(internal)?;
        let (pool, handler) = (self.pool.clone(), self.handler);
        let work =
            move || handler(&mut *pool.get().map_err(internal)?, request.get_ref()).map_err(internal)?;
        spawn_blocking(work).await.map_err(internal)?.map(Response::new)
    }
}

/// Statements to run on each new connection.
#[derive(Debug)]
struct Setup(Option<&'static str>);

impl<C: SimpleConnection> CustomizeConnection<C, r2d2::Error> for Setup {
    fn on_acquire(&self, connection: &mut C) -> Result<(), r2d2::Error> {
        Ok(self.0.map_or(Ok(()), |statements| connection.batch_execute(statements))?)
    }
}

/// Like the other drivers' pools, it connects on demand and does not ping at checkout.
fn pool<C: BlockingConnection>(url: &str, setup: Setup) -> Pool<ConnectionManager<C>> {
    Pool::builder()
        .max_size(POOL_SIZE.try_into().expect("the pool is small"))
        .min_idle(Some(0))
        .test_on_check_out(false)
        .connection_customizer(Box::new(setup))
        .build_unchecked(ConnectionManager::new(url))
}

/// The same code for each engine, whose diesel bounds have no common name.
macro_rules! bank {
    (
        $module:ident, $connection:ty,
        setup: $setup:expr, writers: $writers:expr, transaction: $transaction:ident, expiry: $expiry:expr
    ) => {
        pub mod $module {
            #[allow(clippy::wildcard_imports)]
            use super::*;

            /// Takes the URL of each contender's database, in the order of the result.
            pub async fn contenders(urls: [&str; 3]) -> [(&'static str, Served); 3] {
                let [for_plain, for_by_hand, for_onceward] = urls.map(|url| pool(url, Setup($setup)));
                let baseline = |pool, handler: Handler<$connection>| {
                    bank::serve(Baseline { pool, writers: Semaphore::new($writers), handler })
                };
                let guarded = bank_server::BankServer::new(bank::runtime(for_onceward).await.wrap(Guarded));
                [
                    (
                        "plain",
                        baseline(for_plain, |c, request| c.$transaction(|tx| transfer(tx, request).map(Ok)))
                            .await,
                    ),
                    (
                        "by hand",
                        baseline(for_by_hand, |c, request| c.$transaction(|tx| once(tx, request))).await,
                    ),
                    ("onceward", Served::new(Routes::new(guarded)).await),
                ]
            }

            /// The work: two updates and an insert.
            fn transfer(tx: &mut $connection, request: &TransferRequest) -> QueryResult<TransferResponse> {
                let &TransferRequest { payer, payee, amount, .. } = request;
                let add = |account: i64, amount: i64| {
                    let change = accounts::balance.eq(accounts::balance + amount);
                    Prepared(
                        diesel::update(accounts::table.find(account))
                            .set(change)
                            .returning(accounts::balance),
                    )
                };
                let payer_balance = add(payer, -amount).get_result(tx)?;
                let payee_balance = add(payee, amount).get_result(tx)?;
                let row =
                    (transfers::payer.eq(payer), transfers::payee.eq(payee), transfers::amount.eq(amount));
                diesel::insert_into(transfers::table).values(row).execute(tx)?;
                Ok(TransferResponse { payer_balance, payee_balance })
            }

            /// The protocol of [`by_hand`].
            fn once(
                tx: &mut $connection,
                request: &TransferRequest,
            ) -> QueryResult<Result<TransferResponse, Status>> {
                use idempotency_keys::{expires_at, key, request_hash, response, table};

                let hash = by_hand::hash(request);
                let claim = (key.eq(&request.request_id), request_hash.eq(&hash), expires_at.eq($expiry));
                let record = table.find(&request.request_id);
                if diesel::insert_into(table).values(claim).on_conflict_do_nothing().execute(tx)? == 0 {
                    return Ok(by_hand::replay(
                        record.select((request_hash, response)).get_result(tx)?,
                        &hash,
                    ));
                }
                let reply = transfer(tx, request)?;
                Prepared(diesel::update(record).set(response.eq(reply.encode_to_vec()))).execute(tx)?;
                Ok(Ok(reply))
            }

            struct Guarded;

            #[::onceward::service]
            impl bank_server::Bank for Guarded {
                async fn transfer(
                    &self,
                    request: Request<TransferRequest>,
                    tx: &mut Blocking<$connection>,
                ) -> ::onceward::Result<Response<TransferResponse>> {
                    let request = request.into_inner();
                    Ok(Response::new(tx.run(move |connection| transfer(connection, &request)).await?))
                }
            }
        }
    };
}

bank!(
    postgres, PgConnection,
    setup: None, writers: POOL_SIZE, transaction: transaction, expiry: by_hand::expiry()
);
bank!(
    sqlite, SqliteConnection,
    setup: Some(SQLITE_SETUP), writers: 1, transaction: immediate_transaction,
    expiry: humantime::format_rfc3339_seconds(by_hand::expiry()).to_string()
);
