//! The console, as the program serves it and as a service mounts it.

mod access;
mod actions;
mod browser;
mod hostile_text;
mod scale;
mod webdriver;

use std::process::Stdio;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, request::Builder};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use onceward::admin::CallId;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

/// A console that is being served, by its address with a closing slash.
struct Site {
    url: String,
    process: Option<tokio::process::Child>,
}

#[derive(Debug)]
struct Page {
    status: u16,
    headers: HeaderMap,
    text: String,
}

async fn send_request(request: Builder, body: String) -> Page {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client.request(request.body(Body::from(body)).unwrap()).await.unwrap().into_parts();
    let text = String::from_utf8(to_bytes(Body::new(body), usize::MAX).await.unwrap().into()).unwrap();
    Page { status: head.status.as_u16(), headers: head.headers, text }
}

fn encode(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

impl Site {
    /// Runs `onceward console` with these flags.
    async fn start(program: &Program, flags: &str) -> Self {
        let mut command = program.command();
        command
            .args(["console", "--operator", "on-call"])
            .args(flags.split_whitespace())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let url = soon("it prints its address", lines.next_line()).await.unwrap().expect("it has started");
        Self { url, process: Some(process) }
    }

    async fn get(&self, path: &str) -> Page {
        send_request(Request::get(format!("{}{path}", self.url)), String::new()).await
    }

    /// The text of a page that must be there.
    async fn read(&self, path: &str) -> String {
        let page = self.get(path).await;
        assert_eq!(page.status, 200, "{path}: {}", page.text);
        page.text
    }

    /// The overview, once it has its counts.
    async fn overview(&self) -> String {
        eventually("it has counted", async || self.read("overview").await.contains(r#"data-refresh="5""#))
            .await;
        self.read("overview").await
    }

    async fn post(&self, path: &str, form: &str) -> Page {
        send_request(
            Request::post(format!("{}{path}", self.url)).header("sec-fetch-site", "same-origin"),
            form.to_owned(),
        )
        .await
    }

    /// What a browser would send from the page that asks to confirm `change`.
    async fn form(&self, change: &str) -> String {
        let page = self.read(&format!("confirm?{change}")).await;
        let seen =
            page.split(r#"name="seen" value=""#).nth(1).unwrap_or_else(|| panic!("it has no form: {page}"));
        format!("{change}&seen={}", seen.split('"').next().unwrap())
    }

    /// Confirms `change`, and gives the address of the page that follows.
    async fn change(&self, change: &str) -> String {
        let answer = self.post("change", &self.form(change).await).await;
        assert_eq!(answer.status, 303, "{}", answer.text);
        answer.headers["location"].to_str().unwrap().to_owned()
    }
}

fn parked_id(key: &str) -> CallId {
    CallId::new(TENANT, STEPS, key)
}

async fn count_actions(database: &Database) -> i64 {
    database.count("onceward_history WHERE is_action = 1").await
}

/// Has the relay give up every message to `topic`, with `error`.
fn reject(node: &Node, topic: &str, error: &'static str) {
    let publish =
        move |_| Box::pin(std::future::ready(Err(onceward::DeliveryError::give_up(error).into()))) as _;
    node.outbox().relay_topic(topic, onceward::RelayOptions::new(), std::sync::Arc::new(publish));
}
