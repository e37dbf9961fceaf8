//! Crashes the ledger at every point of a transfer, and checks the balances after each.

use diesel::prelude::*;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection};
use onceward::testing::CrashTest;
use tempfile::TempDir;
use tonic::{Request, Response, Status, service::Routes};

use super::{Connection, SET_UP, server};
use crate::{
    proto::{TransferRequest, TransferResponse, ledger_service_client::LedgerServiceClient},
    schema::{accounts, transfers},
};

#[test]
fn a_transfer_moves_the_money_once() {
    CrashTest::new(set_up, start).run(transfer, async |folder, answer| {
        let mut connection = Connection::establish(&url(folder)).await.unwrap();
        let balances = accounts::table.order(accounts::name).select(accounts::balance);
        assert_eq!(balances.load::<i64>(&mut connection).await.unwrap(), [70, 30]);
        let ids: Vec<String> = transfers::table.select(transfers::id).load(&mut connection).await.unwrap();
        assert_eq!(ids, [answer.unwrap().transfer.unwrap().id]);
    });
}

async fn set_up() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut connection = Connection::establish(&url(&folder)).await.unwrap();
    connection.batch_execute(SET_UP).await.unwrap();
    let accounts = "INSERT INTO accounts VALUES ('acme', 'checking', 100), ('acme', 'savings', 0)";
    connection.batch_execute(accounts).await.unwrap();
    folder
}

async fn start(folder: &TempDir) -> LedgerServiceClient<Routes> {
    let (_, routes) = server::start(&url(folder)).await.unwrap();
    LedgerServiceClient::new(routes)
}

async fn transfer(ledger: &LedgerServiceClient<Routes>) -> Result<TransferResponse, Status> {
    let mut request = Request::new(TransferRequest {
        request_id: "transfer-7".to_owned(),
        from: "checking".to_owned(),
        to: "savings".to_owned(),
        amount: 30,
        ..Default::default()
    });
    request.metadata_mut().insert("authorization", "Bearer acme".parse().unwrap());
    ledger.clone().transfer(request).await.map(Response::into_inner)
}

fn url(folder: &TempDir) -> String {
    folder.path().join("ledger.db").display().to_string()
}
