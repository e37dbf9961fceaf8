//! What a client connects to: one server, the primary that Sentinel names, or a cluster.

use std::time::Duration;

use redis::{AsyncConnectionConfig, Cmd, RedisResult, ScriptInvocation, Value, aio::MultiplexedConnection};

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

    /// A slot of each primary's. One server has no slots, and gets every command whichever is named.
    #[cfg_attr(not(feature = "redis-cluster"), expect(clippy::unused_async))]
    pub async fn shards(&mut self) -> RedisResult<Vec<u16>> {
        #[cfg(feature = "redis-cluster")]
        if let Self::Cluster(connection) = self {
            let mut primaries = std::collections::BTreeMap::new();
            // Each range is its first slot, its last, its primary and then its replicas. A node is a host, a port and an id.
            for range in redis::cmd("CLUSTER").arg("SLOTS").query_async::<Vec<Vec<Value>>>(connection).await?
            {
                let part = |values: &[Value], index: usize| values.get(index).cloned().unwrap_or(Value::Nil);
                let primary: Vec<Value> = redis::from_redis_value(part(&range, 2))?;
                let id: String = redis::from_redis_value(part(&primary, 2))?;
                primaries.insert(id, redis::from_redis_value(part(&range, 0))?);
            }
            return Ok(primaries.into_values().collect());
        }
        Ok(vec![0])
    }

    /// Sends a command that names no key to the primary of `slot`.
    #[cfg_attr(not(feature = "redis-cluster"), expect(unused_variables))]
    pub async fn send_to(&mut self, slot: u16, command: Cmd) -> RedisResult<Value> {
        match self {
            Self::Server(connection) => command.query_async(connection).await,
            #[cfg(feature = "redis-cluster")]
            Self::Cluster(connection) => {
                use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
                let node = SingleNodeRoutingInfo::SpecificNode(Route::new(slot, SlotAddr::Master));
                connection.route_command(command, RoutingInfo::SingleNode(node)).await
            }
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
