//! Kills the shop between the charge and the order, retries, and checks both databases.

use std::{env, future::pending, path::Path, process::Stdio, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use diesel::QueryDsl;
use diesel_async::{RunQueryDsl, pooled_connection::deadpool::Pool};
use onceward::{ResponseExt, Runtime};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::{Mutex, oneshot},
};
use tonic::{
    Code,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::util::ThenLayer;
use uuid::Uuid;

use crate::{
    database::{self, Connection},
    proto::{
        PlaceOrderRequest,
        checkout_service_client::{CheckoutServiceClient, CheckoutServiceRetryingClient},
        payment_service_server::PaymentServiceServer,
    },
    provider::{self, Provider, charges},
    shop::{self, orders, stock},
};

pub async fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let shop_file = directory.path().join("shop.db");
    let books = Books {
        shop: database::open(&shop_file, shop::TABLES).await?,
        provider: database::open(&directory.path().join("provider.db"), provider::TABLES).await?,
    };
    let (provider_url, charged) = start_provider(books.provider.clone()).await?;
    let (mut process, shop) = start_shop(&shop_file, &provider_url).await?;
    books.show("The shop opens.", [10, 0, 0]).await?;

    let order = two_teapots("visa");
    tokio::select! {
        answer = shop.place_order(order.clone()) => bail!("the shop answered before it was killed: {answer:?}"),
        _ = charged => process.kill().await?,
    }
    books.show("Order 2 teapots. The shop is killed just after the charge.", [8, 1, 0]).await?;

    let (mut process, shop) = start_shop(&shop_file, &provider_url).await?;
    let first = shop.place_order(order.clone()).await?;
    let charge_id: String =
        charges::table.select(charges::id).first(&mut books.provider.get().await?).await?;
    ensure!(first.get_ref().charge_id == charge_id, "the order names another charge");
    books.show("Restart and retry. The order is written, with that charge.", [8, 1, 1]).await?;

    let again = shop.place_order(order).await?;
    ensure!(again.is_replay() && again.get_ref() == first.get_ref(), "the retry got another reply");
    books.show("Retry once more. Same reply.", [8, 1, 1]).await?;

    let declined = two_teapots("expired");
    for _ in 0..2 {
        let error = shop.place_order(declined.clone()).await.err().context("an expired card was charged")?;
        ensure!(error.code() == Code::FailedPrecondition, error);
    }
    books.show("Send an order twice with a bad card. Its stock goes back once.", [8, 1, 1]).await?;
    Ok(process.kill().await?)
}

fn two_teapots(card: &str) -> PlaceOrderRequest {
    PlaceOrderRequest {
        request_id: Uuid::new_v4().to_string(),
        item: "teapot".into(),
        quantity: 2,
        card: card.into(),
    }
}

/// Serves the provider. Its first charge commits, but is announced on the channel in place of a
/// reply, which holds the shop at the worst moment for a crash.
async fn start_provider(pool: Pool<Connection>) -> Result<(String, oneshot::Receiver<()>)> {
    let runtime = Runtime::builder().database(pool).migrate().single_tenant().build().await?;
    let (announce, charged) = oneshot::channel();
    let announce = Arc::new(Mutex::new(Some(announce)));
    let withhold_first_reply = ThenLayer::new(|reply| async move {
        let Some(announce) = announce.lock().await.take() else { return reply };
        _ = announce.send(());
        pending().await
    });

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let service = PaymentServiceServer::new(runtime.wrap(Provider));
    tokio::spawn(
        Server::builder().layer(withhold_first_reply).add_service(service).serve_with_incoming(incoming),
    );
    Ok((url, charged))
}

async fn start_shop(
    file: &Path,
    provider_url: &str,
) -> Result<(Child, CheckoutServiceRetryingClient<Channel>)> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("shop").arg(file).arg(provider_url).stdout(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn()?;
    let output = BufReader::new(process.stdout.as_mut().context("the shop has no output")?);
    let url = output.lines().next_line().await?.context("the shop did not start")?;
    Ok((process, CheckoutServiceRetryingClient::new(CheckoutServiceClient::connect(url).await?)))
}

/// Both databases, read directly.
struct Books {
    shop: Pool<Connection>,
    provider: Pool<Connection>,
}

impl Books {
    /// Prints what happened beside the stock, the charges and the orders, and checks them.
    async fn show(&self, what: &str, expected: [i64; 3]) -> Result<()> {
        let (mut shop, mut provider) = (self.shop.get().await?, self.provider.get().await?);
        let stock: i64 = stock::table.select(stock::units).first(&mut shop).await?;
        let charges: i64 = charges::table.count().get_result(&mut provider).await?;
        let orders: i64 = orders::table.count().get_result(&mut shop).await?;
        println!("{what:<64} stock {stock:>2}  charges {charges}  orders {orders}");
        ensure!([stock, charges, orders] == expected, "expected {expected:?}");
        Ok(())
    }
}
