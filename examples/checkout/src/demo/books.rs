//! Reads the shop's database and the provider's, to check what each part of the demo has left in them.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use diesel::prelude::*;
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use onceward::{
    Runtime,
    admin::{Admin, CallDetails, CallId, CallState},
};
use tokio::time::{Instant, sleep};

use crate::{
    database::{self, Connection},
    provider::{self, charges},
    shop::tables::{self, orders, stock},
};

pub struct Books {
    shop: Pool<Connection>,
    pub provider: Pool<Connection>,
    admin: Admin,
}

impl Books {
    pub async fn open(shop_file: &Path, provider_file: &Path) -> Result<Self> {
        let shop = database::open(shop_file, tables::SQL).await?;
        let provider = database::open(provider_file, provider::TABLES).await?;
        let admin = Runtime::builder()
            .database(shop.clone())
            .migrate()
            .single_tenant()
            .callers_share_keys()
            .build()
            .await?
            .admin();
        Ok(Self { shop, provider, admin })
    }

    /// Waits until a call of the shop's is in `state`.
    pub async fn wait_until(&self, id: CallId, state: CallState) -> Result<CallDetails> {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let call = self.admin.call(id).await?;
            if call.summary.state == state {
                return Ok(call);
            }
            ensure!(Instant::now() < deadline, "the call is {}, and not {state}", call.summary.state);
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Prints what happened beside the stock, the orders, and the paid and refunded charges, and checks those four.
    pub async fn show(&self, what: &str, expected: [i64; 4]) -> Result<()> {
        let (mut shop, mut provider) = (self.shop.get().await?, self.provider.get().await?);
        let count_charges = |state| charges::table.filter(charges::state.eq(state)).count();
        let stock: i64 = stock::table.select(stock::units).first(&mut shop).await?;
        let orders: i64 = orders::table.count().get_result(&mut shop).await?;
        let paid: i64 = count_charges("paid").get_result(&mut provider).await?;
        let refunded: i64 = count_charges("refunded").get_result(&mut provider).await?;
        println!("{what:<68} stock {stock:>2}  orders {orders}  paid {paid}  refunded {refunded}");
        ensure!([stock, orders, paid, refunded] == expected, "expected {expected:?}");
        Ok(())
    }

    /// Checks that the orders' charges are exactly those that are paid.
    pub async fn check_balance(&self) -> Result<()> {
        let ordered = orders::table.select(orders::charge_id).order(orders::charge_id);
        let paid = charges::table.filter(charges::state.eq("paid")).select(charges::id.assume_not_null());
        let ordered: Vec<String> = ordered.load(&mut self.shop.get().await?).await?;
        let paid: Vec<String> = paid.order(charges::id).load(&mut self.provider.get().await?).await?;
        ensure!(ordered == paid, "the orders name the charges {ordered:?}, but {paid:?} are paid");
        Ok(())
    }
}
