//! What a client connects to: one server, the primary that Sentinel names, or a cluster.

use std::time::Duration;

use redis::{AsyncConnectionConfig, RedisResult, ScriptInvocation, Value, aio::MultiplexedConnection};

pub(crate) enum Target {
    Server(Box<redis::Client>),
    #[cfg(feature = "redis-sentinel")]
    Sentinel(Box<tokio::sync::Mutex<redis::sentinel::SentinelClient>>),
    #[cfg(feature = "redis-cluster")]
    Cluster(Box<redis::cluster::ClusterClient>),
}

#[derive(Clone)]
pub(super) enum RedisConnection {
    Server(MultiplexedConnection),
    #[cfg(feature = "redis-cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

impl Target {
    /// Asks anew where the primary or the shards are, so that a new connection follows a failover.
    pub(super) async fn connect(&self, timeout: Duration) -> RedisResult<RedisConnection> {
        // The client has time limits of its own.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(timeout)).set_response_timeout(None);
        Ok(match self {
            Self::Server(client) => {
                RedisConnection::Server(client.get_multiplexed_async_connection_with_config(&config).await?)
            }
            #[cfg(feature = "redis-sentinel")]
            Self::Sentinel(client) => {
                RedisConnection::Server(client.lock().await.get_async_connection_with_config(&config).await?)
            }
            #[cfg(feature = "redis-cluster")]
            Self::Cluster(client) => RedisConnection::Cluster(client.get_async_connection().await?),
        })
    }
}

impl RedisConnection {
    pub async fn invoke(&mut self, script: &ScriptInvocation<'_>) -> RedisResult<Value> {
        match self {
            Self::Server(connection) => script.invoke_async(connection).await,
            #[cfg(feature = "redis-cluster")]
            Self::Cluster(connection) => script.invoke_async(connection).await,
        }
    }

    /// Whether it can fail for some keys and still work for others.
    pub fn has_shards(&self) -> bool {
        !matches!(self, Self::Server(_))
    }
}

/// Lets `$type` convert from each of the redis crate's clients, through its `fn on_target(Target)`.
macro_rules! from_clients {
    ($type:ty) => {
        impl From<redis::Client> for $type {
            fn from(client: redis::Client) -> Self {
                Self::on_target(Target::Server(Box::new(client)))
            }
        }

        /// The client must be one for `SentinelServerType::Master`.
        #[cfg(feature = "redis-sentinel")]
        impl From<redis::sentinel::SentinelClient> for $type {
            fn from(client: redis::sentinel::SentinelClient) -> Self {
                Self::on_target(Target::Sentinel(Box::new(client.into())))
            }
        }

        #[cfg(feature = "redis-cluster")]
        impl From<redis::cluster::ClusterClient> for $type {
            fn from(client: redis::cluster::ClusterClient) -> Self {
                Self::on_target(Target::Cluster(Box::new(client)))
            }
        }
    };
}
pub(crate) use from_clients;
