//! Servers as they are deployed in earnest: replicated, clustered, encrypted or older.

use std::{env, fs, net::SocketAddr, path::PathBuf};

use super::{Fsync, Server, recipes};
use crate::free_port;

impl Server {
    /// A streaming standby of `primary`.
    pub async fn postgres_standby(primary: &Self) -> Self {
        Self::postgres_standby_of(primary.address(), Fsync::Off).await
    }

    /// The same, for the primary at an address, which may be a proxy's.
    pub async fn postgres_standby_of(primary: SocketAddr, fsync: Fsync) -> Self {
        Self::start(|folder, port| recipes::postgres_standby(folder, port, primary.port(), fsync)).await
    }

    /// Restarts PostgreSQL as a standby that follows no primary: it answers reads from the data that it has.
    pub async fn restart_read_only(&self) {
        self.crash();
        fs::write(self.folder.path().join("data/standby.signal"), "").expect("the folder is writable");
        self.restart().await;
    }

    /// PostgreSQL that takes the user `app` only over TLS, with its own [certificate](Self::certificate).
    pub async fn postgres_with_tls() -> Self {
        let recipe = |folder: &str, port| {
            let rules = "hostssl all app 127.0.0.1/32 trust\nhost all postgres 127.0.0.1/32 trust\n";
            fs::write(format!("{folder}/hba.conf"), rules).expect("the folder is writable");
            let flags = format!(
                "-c ssl=on -c ssl_cert_file=../certificate.pem -c ssl_key_file=../key.pem -c hba_file={folder}/hba.conf"
            );
            recipes::postgres(folder, port, Fsync::Off).with_certificate().with_flags(&flags)
        };
        Self::start(recipe).await.with_app_role().await
    }

    /// PostgreSQL, with more on its command line.
    pub async fn postgres_with(flags: &str) -> Self {
        let recipe = |folder: &str, port| recipes::postgres(folder, port, Fsync::Off).with_flags(flags);
        Self::start(recipe).await.with_app_role().await
    }

    /// `MariaDB`, with more on its command line.
    pub async fn mariadb_with(flags: &str) -> Self {
        Self::start(|folder, port| recipes::mariadb(folder, port, Fsync::Off).with_flags(flags)).await
    }

    /// `MySQL`, with more on its command line.
    pub async fn mysql_with(flags: &str) -> Self {
        Self::start(|folder, port| recipes::mysql(folder, port, Fsync::Off).with_flags(flags)).await
    }

    /// Redis, with more on its command line.
    pub async fn redis_with(flags: &str) -> Self {
        Self::start(|_, port| recipes::redis("redis-server", port, Fsync::Off).with_flags(flags)).await
    }

    /// Redis 6.2, from the `redis-server` that `ONCEWARD_REDIS_6` names.
    pub async fn redis_6() -> Self {
        let program = env::var("ONCEWARD_REDIS_6").expect("ONCEWARD_REDIS_6 names Redis 6.2's redis-server");
        Self::start(|_, port| recipes::redis(&program, port, Fsync::Off)).await
    }

    /// Redis that also listens for TLS on `tls_port`, with its own [certificate](Self::certificate).
    pub async fn redis_with_tls(tls_port: u16) -> Self {
        let flags = format!(
            "--tls-port {tls_port} --tls-cert-file certificate.pem --tls-key-file key.pem --tls-auth-clients no"
        );
        Self::start(|_, port| {
            recipes::redis("redis-server", port, Fsync::Off).with_certificate().with_flags(&flags)
        })
        .await
    }

    /// A node for a Redis Cluster, which has yet to meet the others.
    pub async fn redis_cluster_node() -> Self {
        let bus = free_port();
        let flags = "--cluster-enabled yes --cluster-node-timeout 2000 --repl-diskless-sync-delay 0";
        Self::redis_with(&format!("{flags} --cluster-port {bus}")).await
    }

    /// A Redis Sentinel that watches `primary` under the name `primary`, and decides alone.
    pub async fn sentinel(primary: &Self) -> Self {
        Self::start(|folder, port| recipes::sentinel(folder, port, primary.port)).await
    }

    /// The PEM file of a server with TLS.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("certificate.pem")
    }
}
