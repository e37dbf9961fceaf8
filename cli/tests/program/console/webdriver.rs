//! Just enough of the W3C protocol for browsers to drive Chromium. `chromedriver` must be on the path.

use std::{path::Path, process::Stdio};

use tokio::process::{Child, Command};

use super::*;

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    driver: Child,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (profile, mut command) = (tempfile::tempdir().unwrap(), Command::new("chromedriver"));
        let mut driver = command
            .arg("--port=0")
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("chromedriver is installed");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver starts");
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
                     --disable-sync --disable-dev-shm-usage --hide-scrollbars";
        let mut args: Vec<_> = flags.split(' ').map(String::from).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        // Chromium does not start as root with its sandbox.
        args.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let mut browser =
            Self { session: format!("http://127.0.0.1:{port}/session"), driver, _profile: profile };
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" }, "timeouts": { "implicit": 60_000 } });
        let started = browser.ask("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session.extend(["/", started["sessionId"].as_str().unwrap()]);
        browser
    }

    async fn ask(&self, path: &str, parameters: Value) -> Value {
        let answer =
            send_request(Request::post(format!("{}{path}", self.session)), parameters.to_string()).await;
        assert_eq!(answer.status, 200, "{path} {parameters}: {}", answer.text);
        serde_json::from_str::<Value>(&answer.text).unwrap()["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.ask("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).await
    }

    pub async fn open(&self, url: &str) {
        self.ask("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.ask("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Waits until the page has an element with this tag that has this text, and gives its id.
    pub async fn find(&self, tag: &str, text: &str) -> String {
        let found = self
            .ask(
                "/element",
                json!({ "using": "xpath", "value": format!("//main//{tag}[contains(., '{text}')]") }),
            )
            .await;
        found[ELEMENT].as_str().unwrap().to_owned()
    }

    pub async fn click(&self, tag: &str, text: &str) {
        self.ask(&format!("/element/{}/click", self.find(tag, text).await), json!({})).await;
    }

    /// Presses keys, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes: Vec<_> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })))
            .collect();
        self.ask("/actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": strokes }] }))
            .await;
    }

    /// `scheme` is `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false }),
        )
        .await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        )
        .await;
    }

    pub async fn save_screenshot(&self, file: &Path) {
        use base64::{Engine, prelude::BASE64_STANDARD};

        let clip = self.evaluate("{ x: 0, y: 0, scale: 1, width: innerWidth, height: Math.min(document.body.scrollHeight, 2000) }").await;
        let shot = self
            .devtools("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }))
            .await;
        std::fs::write(file, BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// The errors of scripts, what the content policy has blocked and what has failed to load, since this was last asked.
    pub async fn problems(&self) -> Value {
        self.ask("/se/log", json!({ "type": "browser" })).await
    }
}

/// The driver leads a process group, which has the browser's processes too.
impl Drop for Browser {
    fn drop(&mut self) {
        let group = nix::unistd::Pid::from_raw(self.driver.id().unwrap().cast_signed());
        _ = nix::sys::signal::killpg(group, nix::sys::signal::SIGKILL);
    }
}
