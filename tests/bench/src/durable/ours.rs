//! The calls under onceward, and as three ordinary transactions, on diesel-async and on sqlx.

use std::{sync::Arc, time::Duration};

use diesel::prelude::*;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, pooled_connection::deadpool::Pool};
use onceward::Reservation;
use sqlx::{PgConnection, PgPool};
use tonic::{Code, Request, Response, Status, service::Routes};

use super::{Contender, INSERT, Job, STEPS, WOKEN};
use crate::bank::{self, Served, internal, new_transfer, postgres, transfers};
use crate::on_sqlx;
use crate::proto::{NapRequest, Nothing, TransferRequest, durable_client::DurableClient};
use crate::proto::{durable_plain_server, durable_server};

/// A contender that is called over gRPC.
pub async fn serve(name: &'static str, routes: Routes) -> Contender {
    let served = Served::new(routes).await;
    let client = DurableClient::new(served.channel.clone());
    let send = move |job| {
        let mut client = client.clone();
        Box::pin(async move {
            let Job::Nap(millis) = job else {
                return drop(client.book(new_transfer()).await.expect("the call succeeds"));
            };
            let answer =
                client.nap(NapRequest { request_id: uuid::Uuid::new_v4().to_string(), millis }).await;
            // onceward answers `WAITING`.
            assert!(answer.as_ref().err().is_none_or(|status| status.code() == Code::Aborted), "{answer:?}");
        }) as _
    };
    Contender { name, send: Arc::new(send), process: None, _running: Arc::new(served) }
}

pub async fn plain(url: &str) -> Contender {
    serve("plain", Routes::new(durable_plain_server::DurableServer::new(Plain(postgres::pool(url))))).await
}

pub async fn plain_on_sqlx(url: &str) -> Contender {
    serve("plain", Routes::new(durable_plain_server::DurableServer::new(PlainSqlx(on_sqlx::pool(url))))).await
}

pub async fn onceward(url: &str) -> Contender {
    let service = durable_server::recover(bank::runtime(postgres::pool(url)).await.wrap(Guarded)).await;
    serve("onceward", Routes::new(durable_server::DurableServer::new(service.expect("the database is up"))))
        .await
}

pub async fn onceward_on_sqlx(url: &str) -> Contender {
    let service = durable_server::recover(bank::runtime(on_sqlx::pool(url)).await.wrap(GuardedSqlx)).await;
    serve("onceward", Routes::new(durable_server::DurableServer::new(service.expect("the database is up"))))
        .await
}

async fn insert(tx: &mut AsyncPgConnection) -> QueryResult<()> {
    let row = (transfers::payer.eq(1), transfers::payee.eq(2), transfers::amount.eq(3));
    diesel::insert_into(transfers::table).values(row).execute(tx).await.map(drop)
}

pub async fn insert_on_sqlx(tx: impl sqlx::PgExecutor<'_>) -> sqlx::Result<()> {
    sqlx::query(INSERT).bind(1_i64).bind(2_i64).bind(3_i64).execute(tx).await.map(drop)
}

struct Plain(Pool<AsyncPgConnection>);

#[tonic::async_trait]
impl durable_plain_server::Durable for Plain {
    async fn book(&self, _: Request<TransferRequest>) -> Result<Response<Nothing>, Status> {
        for _ in STEPS {
            let mut connection = self.0.get().await.map_err(internal)?;
            connection.transaction(async |tx| insert(tx).await).await.map_err(internal)?;
        }
        Ok(Response::new(Nothing {}))
    }

    async fn nap(&self, _: Request<NapRequest>) -> Result<Response<Nothing>, Status> {
        Err(Status::unimplemented("only a durable call can sleep"))
    }
}

struct PlainSqlx(PgPool);

#[tonic::async_trait]
impl durable_plain_server::Durable for PlainSqlx {
    async fn book(&self, _: Request<TransferRequest>) -> Result<Response<Nothing>, Status> {
        for _ in STEPS {
            let mut tx = self.0.begin().await.map_err(internal)?;
            insert_on_sqlx(&mut *tx).await.map_err(internal)?;
            tx.commit().await.map_err(internal)?;
        }
        Ok(Response::new(Nothing {}))
    }

    async fn nap(&self, _: Request<NapRequest>) -> Result<Response<Nothing>, Status> {
        Err(Status::unimplemented("only a durable call can sleep"))
    }
}

/// The same handlers for each driver.
macro_rules! guarded {
    ($name:ident, $connection:ty, $insert:ident) => {
        struct $name;

        #[onceward::service]
        impl durable_server::Durable for $name {
            async fn book(
                &self,
                _: Request<TransferRequest>,
                reservation: &Reservation<$connection>,
            ) -> onceward::Result<Response<Nothing>> {
                for name in STEPS {
                    reservation.step(name, async |tx| Ok($insert(tx).await?)).await?;
                }
                Ok(Response::new(Nothing {}))
            }

            async fn nap(
                &self,
                request: Request<NapRequest>,
                reservation: &Reservation<$connection>,
            ) -> onceward::Result<Response<Nothing>> {
                reservation.sleep("nap", Duration::from_millis(request.get_ref().millis)).await?;
                reservation.step("wake", async |tx| Ok($insert(tx).await?)).await?;
                WOKEN.add_permits(1);
                Ok(Response::new(Nothing {}))
            }
        }
    };
}

guarded!(Guarded, AsyncPgConnection, insert);
guarded!(GuardedSqlx, PgConnection, insert_on_sqlx);
