//! The handlers. None of them looks at `request_id`: what they write on `tx` commits together with
//! the record of their reply, and a retry gets that reply without reaching them.

use diesel::prelude::*;
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use onceward::{Error, Result};
use tonic::{Request, Response, Status};
use uuid::Uuid;

use super::Connection;
use crate::{
    auth,
    proto::{
        Account, GetAccountRequest, GetAccountResponse, ListTransfersRequest, ListTransfersResponse,
        OpenAccountRequest, OpenAccountResponse, Transfer, TransferRequest, TransferResponse,
        ledger_service_server::LedgerService,
    },
    schema::{accounts, transfers},
};

pub struct Bank {
    /// For the methods that are not idempotent, and so get no transaction.
    pub pool: Pool<Connection>,
}

#[onceward::service]
impl LedgerService for Bank {
    async fn open_account(
        &self,
        request: Request<OpenAccountRequest>,
        tx: &mut Connection,
    ) -> Result<Response<OpenAccountResponse>> {
        let tenant = auth::tenant(&request)?;
        let OpenAccountRequest { name, balance, .. } = request.into_inner();
        check_name(&name)?;
        require(balance >= 0, "the balance cannot be negative")?;

        let row = (accounts::tenant.eq(tenant), accounts::name.eq(&name), accounts::balance.eq(balance));
        if diesel::insert_into(accounts::table).values(row).on_conflict_do_nothing().execute(tx).await? == 0 {
            return Err(Status::already_exists(format!("there is already an account {name}")).into());
        }
        Ok(Response::new(OpenAccountResponse { account: Some(Account { name, balance }) }))
    }

    async fn transfer(
        &self,
        request: Request<TransferRequest>,
        tx: &mut Connection,
    ) -> Result<Response<TransferResponse>> {
        let tenant = auth::tenant(&request)?;
        let TransferRequest { from, to, amount, labels, .. } = request.into_inner();
        check_name(&from)?;
        check_name(&to)?;
        require(from != to, "the accounts must differ")?;
        require(amount > 0, "the amount must be positive")?;

        // Rows are locked in the order of their names, so opposite transfers cannot deadlock. If the
        // second change fails, the first is rolled back with it.
        let mut changes = [(&from, -amount), (&to, amount)];
        changes.sort_unstable();
        for (account, change) in changes {
            adjust(tx, &tenant, account, change).await?;
        }

        let id = Uuid::now_v7().to_string();
        let row = (
            transfers::tenant.eq(tenant),
            transfers::id.eq(&id),
            transfers::from_account.eq(&from),
            transfers::to_account.eq(&to),
            transfers::amount.eq(amount),
            transfers::labels.eq(serde_json::to_string(&labels).map_err(Error::internal)?),
        );
        diesel::insert_into(transfers::table).values(row).execute(tx).await?;
        Ok(Response::new(TransferResponse { transfer: Some(Transfer { id, from, to, amount, labels }) }))
    }

    async fn get_account(&self, request: Request<GetAccountRequest>) -> Result<Response<GetAccountResponse>> {
        let tenant = auth::tenant(&request)?;
        let name = request.into_inner().name;
        check_name(&name)?;
        let balance = balance(&mut *self.pool.get().await?, &tenant, &name).await?;
        Ok(Response::new(GetAccountResponse { account: Some(Account { name, balance }) }))
    }

    type ListTransfersStream = BoxStream<'static, Result<ListTransfersResponse, Status>>;

    async fn list_transfers(
        &self,
        request: Request<ListTransfersRequest>,
    ) -> Result<Response<Self::ListTransfersStream>> {
        let tenant = auth::tenant(&request)?;
        let account = request.into_inner().account;
        check_name(&account)?;
        let history = History { pool: self.pool.clone(), tenant, account, after: String::new() };
        let pages = stream::try_unfold(history, History::next_page).map_err(Status::from);
        let replies = pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten();
        Ok(Response::new(replies.boxed()))
    }
}

async fn balance(connection: &mut Connection, tenant: &str, name: &str) -> Result<i64> {
    let query = accounts::table.find((tenant, name)).select(accounts::balance);
    let balance = query.first(connection).await.optional()?;
    balance.ok_or_else(|| Status::not_found(format!("there is no account {name}")).into())
}

/// Adds `change` to a balance, unless that would take it below zero or overflow it.
async fn adjust(tx: &mut Connection, tenant: &str, name: &str, change: i64) -> Result<()> {
    let fits = accounts::balance.between(-change, i64::MAX.saturating_sub(change));
    let update = diesel::update(accounts::table.find((tenant, name)).filter(fits));
    if update.set(accounts::balance.eq(accounts::balance + change)).execute(tx).await? == 0 {
        let balance = balance(tx, tenant, name).await?;
        let message = format!("{name} has {balance}, which cannot change by {change}");
        return Err(Status::failed_precondition(message).into());
    }
    Ok(())
}

/// An account's transfers, read a page at a time so that a slow caller holds no connection.
struct History {
    pool: Pool<Connection>,
    tenant: String,
    account: String,
    after: String,
}

impl History {
    async fn next_page(self) -> Result<Option<(Vec<ListTransfersResponse>, Self)>> {
        use transfers::{amount, from_account, id, labels, tenant, to_account};

        let rows: Vec<(String, String, String, i64, String)> = transfers::table
            .select((id, from_account, to_account, amount, labels))
            .filter(tenant.eq(&self.tenant).and(id.gt(&self.after)))
            .filter(from_account.eq(&self.account).or(to_account.eq(&self.account)))
            .order(id)
            .limit(100)
            .load(&mut self.pool.get().await?)
            .await?;
        let Some(after) = rows.last().map(|row| row.0.clone()) else {
            return Ok(None);
        };
        let page = rows.into_iter().map(to_reply).collect::<Result<_>>()?;
        Ok(Some((page, Self { after, ..self })))
    }
}

fn to_reply(
    (id, from, to, amount, labels): (String, String, String, i64, String),
) -> Result<ListTransfersResponse> {
    let labels = serde_json::from_str(&labels).map_err(Error::internal)?;
    Ok(ListTransfersResponse { transfer: Some(Transfer { id, from, to, amount, labels }) })
}

fn check_name(name: &str) -> Result<(), Status> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    require(plain && (1..=64).contains(&name.len()), "an account's name is 1 to 64 of a-z, A-Z, 0-9, - and _")
}

fn require(condition: bool, rule: &str) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(Status::invalid_argument(rule)) }
}
