//! `ledger serve` as a child process, so that the demo can kill it.

use std::{env, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub struct ServerProcess {
    pub address: SocketAddr,
    child: Child,
}

impl ServerProcess {
    pub async fn start(database_url: &str) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["serve", "--listen", "127.0.0.1:0", "--database-url", database_url])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(child.stdout.as_mut().context("the server has no output")?);
        let line = output.lines().next_line().await?.context("the server did not start")?;
        Ok(Self { address: line.trim_start_matches("listening on ").parse()?, child })
    }

    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}
