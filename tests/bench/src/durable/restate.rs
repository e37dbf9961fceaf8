//! The calls as a Restate service, called through its server's own HTTP ingress. That server keeps its journal on this machine's disk.

use std::{env, fs, process::Stdio, sync::Arc, time::Duration};

use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use onceward_tests::{eventually, free_port};
use restate_sdk::prelude::*;
use sqlx::PgPool;
use tokio::{net::TcpListener, process::Command, task::JoinSet};

use super::{Contender, Job, STEPS, WOKEN, ours};
use crate::on_sqlx;

struct Durable(PgPool);

#[service]
impl Durable {
    #[handler]
    async fn book(&self, context: Context<'_>, _amount: u64) -> HandlerResult<()> {
        for name in STEPS {
            context.run(|| async { Ok(ours::insert_on_sqlx(&self.0).await?) }).name(name).await?;
        }
        Ok(())
    }

    #[handler]
    async fn nap(&self, context: Context<'_>, millis: u64) -> HandlerResult<()> {
        context.sleep(Duration::from_millis(millis)).await?;
        context.run(|| async { Ok(ours::insert_on_sqlx(&self.0).await?) }).name("wake").await?;
        WOKEN.add_permits(1);
        Ok(())
    }
}

/// `None` unless `ONCEWARD_RESTATE` names the program `restate-server`.
pub async fn start(url: &str) -> Option<Contender> {
    let Some(program) = env::var_os("ONCEWARD_RESTATE") else {
        println!("\nRestate is left out: ONCEWARD_RESTATE does not name its server");
        return None;
    };
    let interfaces = fs::read_to_string("/proc/net/dev").expect("Linux");
    assert!(
        interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:")),
        "Restate's server looks for a new release as it starts, so run this in a network namespace that has only loopback"
    );
    let (folder, ingress, admin) = (tempfile::tempdir().expect("there is room"), free_port(), free_port());
    let server = Command::new(program)
        .args(["--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1"])
        .args(["--bind-port", &free_port().to_string()])
        .env("RESTATE_BASE_DIR", folder.path())
        .env("RESTATE_DISABLE_TELEMETRY", "true")
        .env("RESTATE_LOG_FILTER", "error")
        .env("RESTATE_INGRESS__BIND_ADDRESS", format!("127.0.0.1:{ingress}"))
        .env("RESTATE_ADMIN__BIND_ADDRESS", format!("127.0.0.1:{admin}"))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("the server starts");

    let (listener, mut serving) =
        (TcpListener::bind("127.0.0.1:0").await.expect("a port is free"), JoinSet::new());
    let deployment = format!(r#"{{"uri": "http://{}"}}"#, listener.local_addr().expect("it is bound"));
    let endpoint = Endpoint::builder().bind(Durable(on_sqlx::pool(url))).build();
    serving.spawn(HttpServer::new(endpoint).serve_with_cancel(listener, std::future::pending::<()>()));

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    eventually("Restate has the service", async || {
        post(&client, admin, "deployments", deployment.clone()).await
    })
    .await;
    eventually("Restate serves", async || post(&client, ingress, "Durable/book", "1".to_owned()).await).await;
    let send = move |job| {
        let (client, (path, body)) = (
            client.clone(),
            match job {
                Job::Book => ("Durable/book", 1),
                Job::Nap(millis) => ("Durable/nap/send", millis),
            },
        );
        Box::pin(async move { assert!(post(&client, ingress, path, body.to_string()).await) }) as _
    };
    let process = server.id();
    Some(Contender {
        name: "Restate",
        send: Arc::new(send),
        process,
        _running: Arc::new((server, serving, folder)),
    })
}

/// Sends `json` with a new key, and tells whether that succeeded.
async fn post(client: &Client<HttpConnector, String>, port: u16, path: &str, json: String) -> bool {
    let request = tonic::codegen::http::Request::post(format!("http://127.0.0.1:{port}/{path}"))
        .header("content-type", "application/json")
        .header("idempotency-key", uuid::Uuid::new_v4().to_string())
        .body(json);
    let Ok(response) = client.request(request.expect("it is well formed")).await else { return false };
    let is_success = response.status().is_success();
    // Its connection is used again only once the body has been read.
    http_body_util::BodyExt::collect(response).await.is_ok() && is_success
}
