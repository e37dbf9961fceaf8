//! The calls as workflows of the `dbos` crate, behind the same gRPC service. It has one pool, and the inserts have another.

use std::time::Duration;

use dbos::{Config, DBOS, EngineOnly, RunOptions, StartOptions, WorkflowRef};
use sqlx::PgPool;
use tonic::{Request, Response, Status, service::Routes};

use super::{Contender, STEPS, WOKEN, ours};
use crate::bank::{CLIENTS, internal};
use crate::on_sqlx;
use crate::proto::{NapRequest, Nothing, TransferRequest, durable_plain_server};

struct Workflows {
    book: WorkflowRef<(i64, i64, i64), (), EngineOnly>,
    nap: WorkflowRef<u64, (), EngineOnly>,
}

pub async fn start(url: &str) -> Contender {
    let dbos = DBOS::new(Config {
        app_version: Some("1".to_owned()),
        max_connections: CLIENTS.try_into().expect("the pool is small"),
        ..Config::new("bench", url)
    });
    let pool = on_sqlx::pool(url);
    let for_naps = pool.clone();
    let workflows = Workflows {
        book: dbos.register_workflow("book", move |_| book(pool.clone())).expect("the name is free"),
        nap: dbos
            .register_workflow("nap", move |millis| nap(for_naps.clone(), millis))
            .expect("the name is free"),
    };
    dbos.launch().await.expect("the database is up");
    ours::serve("DBOS", Routes::new(durable_plain_server::DurableServer::new(workflows))).await
}

async fn step(name: &str, pool: &PgPool) -> dbos::Result<()> {
    dbos::step(name, || async {
        ours::insert_on_sqlx(pool).await.expect("the database is up");
        Ok(())
    })
    .await
}

async fn book(pool: PgPool) -> dbos::Result<()> {
    for name in STEPS {
        step(name, &pool).await?;
    }
    Ok(())
}

async fn nap(pool: PgPool, millis: u64) -> dbos::Result<()> {
    dbos::sleep(Duration::from_millis(millis)).await?;
    step("wake", &pool).await?;
    WOKEN.add_permits(1);
    Ok(())
}

#[tonic::async_trait]
impl durable_plain_server::Durable for Workflows {
    async fn book(&self, request: Request<TransferRequest>) -> Result<Response<Nothing>, Status> {
        let TransferRequest { request_id, payer, payee, amount, .. } = request.into_inner();
        let options = RunOptions { workflow_id: Some(&request_id), ..RunOptions::default() };
        self.book.run_with((payer, payee, amount), options).await.map_err(internal)?;
        Ok(Response::new(Nothing {}))
    }

    async fn nap(&self, request: Request<NapRequest>) -> Result<Response<Nothing>, Status> {
        let NapRequest { request_id, millis } = request.into_inner();
        let options = StartOptions { workflow_id: Some(&request_id), ..StartOptions::default() };
        self.nap.start_with(millis, options).await.map_err(internal)?;
        Ok(Response::new(Nothing {}))
    }
}
