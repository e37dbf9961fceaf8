//! Keeping work for many tenants to one shard at a time. Unless our tables are [distributed](super::citus) there is only one, and nothing
//! here adds a statement or a word of SQL.
//!
//! Citus locks rows only in a statement that is on one shard. So background work first reads across all shards with no lock, groups
//! what it has found by shard, and then does its usual transaction on each. One that fails does not hold up the others.

use std::{fmt, sync::Arc};

use super::query::Parameter;
use super::{Begin, Database, Purpose, Query, Sql, Value, query};
use crate::base::DbResult;

/// What follows a statement's last condition, to keep it to some tenants. Each table of the statement needs it.
#[derive(Clone)]
pub(crate) struct Shard(Query);

/// The rows that some background work is for, or more. The condition may use `now`, which is the time.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub table: &'static str,
    pub condition: &'static str,
}

impl Shard {
    pub fn any() -> Self {
        Self(Query::plain(""))
    }

    pub fn of<'a>(sql: &Sql, tenants: impl IntoIterator<Item = &'a str>) -> Self {
        if !sql.is_distributed() {
            return Self::any();
        }
        let tenants: Vec<Query> =
            distinct(tenants).into_iter().map(|tenant| query! { sql, "{tenant}", tenant = tenant }).collect();
        Self(match &tenants[..] {
            [] => Query::plain(" AND false"),
            [one] => query! { sql, " AND tenant = {one}", one = *one },
            many => query! { sql, " AND tenant IN ({many})", many = many },
        })
    }

    /// That of one tenant, if we know which.
    pub fn of_any(sql: &Sql, tenant: Option<&str>) -> Self {
        tenant.map_or_else(Self::any, |tenant| Self::of(sql, [tenant]))
    }
}

impl Parameter for Shard {
    fn write(&self, text: &mut fmt::Formatter<'_>, values: &mut Vec<Value>) -> fmt::Result {
        self.0.write(text, values)
    }
}

#[cfg_attr(not(feature = "citus"), allow(unused_variables, clippy::unused_async))]
impl Database {
    /// Moves `items` into groups by the shard of their tenants, or leaves them if it fails. Each group keeps its order, and they are in the order of their first items.
    ///
    /// It is outside the pool's budget, since leases are renewed by way of it.
    pub async fn by_shard<T>(
        self: &Arc<Self>,
        items: &mut Vec<T>,
        tenant: fn(&T) -> &str,
    ) -> DbResult<Vec<Vec<T>>> {
        self.by_shard_with(items, tenant, |shards| self.fetch(Begin::own(Purpose::LeaseUpdate, ""), shards))
            .await
    }

    /// The same, for a caller that has a connection already, on which it can `fetch` each tenant's shard.
    pub async fn by_shard_with<T, F>(
        &self,
        items: &mut Vec<T>,
        tenant: fn(&T) -> &str,
        fetch: impl FnOnce(Query<(String, i64)>) -> F,
    ) -> DbResult<Vec<Vec<T>>>
    where
        F: Future<Output = DbResult<Vec<(String, i64)>>>,
    {
        #[cfg(feature = "citus")]
        if let Some(citus) = &self.sql.citus
            && let tenants @ [_, _, ..] = &distinct(items.iter().map(tenant))[..]
        {
            let shards = Box::pin(fetch(citus.shards_of(self, tenants))).await?;
            let shards = std::collections::HashMap::<_, _>::from_iter(shards);
            let mut groups = Vec::<(_, Vec<T>)>::new();
            for item in items.drain(..) {
                let shard = shards.get(tenant(&item));
                match groups.iter_mut().find(|(id, _)| *id == shard) {
                    Some((_, group)) => group.push(item),
                    None => groups.push((shard, vec![item])),
                }
            }
            return Ok(groups.into_iter().map(|(_, group)| group).collect());
        }
        Ok(if items.is_empty() { Vec::new() } else { vec![std::mem::take(items)] })
    }

    /// Runs a `read` of all shards. That fails whole if a worker is down. It is then run again, for tenants that have `wanted` rows
    /// on the other workers.
    pub async fn across_shards<T, F>(
        self: &Arc<Self>,
        wanted: Wanted,
        read: impl Fn(Shard) -> F,
    ) -> DbResult<T>
    where
        F: Future<Output = DbResult<T>>,
    {
        #[cfg(feature = "citus")]
        if let Some(citus) = &self.sql.citus {
            return Box::pin(citus.read_what_answers(self, wanted, read)).await;
        }
        read(Shard::any()).await
    }

    /// Where to look for up to `limit` rows, and for how many on each shard. `tenants` selects the tenant of each such row, and is
    /// run only on Citus.
    pub async fn shards_with(
        self: &Arc<Self>,
        begin: &Begin,
        (wanted, limit): (Wanted, usize),
        tenants: impl Fn(&Shard) -> Query<String>,
    ) -> DbResult<Vec<(Shard, usize)>> {
        if !self.sql.is_distributed() {
            return Ok(vec![(Shard::any(), limit)]);
        }
        let mut found =
            Box::pin(self.across_shards(wanted, |shard| self.fetch(begin.clone(), tenants(&shard)))).await?;
        let groups = self.by_shard(&mut found, String::as_str).await?;
        Ok(groups
            .iter()
            .map(|group| (Shard::of(&self.sql, group.iter().map(String::as_str)), group.len()))
            .collect())
    }
}

/// Does `work` for each shard's group, and gives the results of those that succeed. It fails only if all do.
pub(crate) async fn for_each<G, T, F>(groups: Vec<G>, work: impl Fn(G) -> F) -> DbResult<Vec<T>>
where
    F: Future<Output = DbResult<T>>,
{
    let mut results = Vec::new();
    for group in groups {
        results.push(work(group).await);
    }
    unless_all_failed(results)
}

/// Keeps the results of the shards whose work has succeeded.
pub(crate) fn unless_all_failed<T>(of_shards: Vec<DbResult<T>>) -> DbResult<Vec<T>> {
    let mut failure = None;
    let results: Vec<T> =
        of_shards.into_iter().filter_map(|it| it.map_err(|error| failure = Some(error)).ok()).collect();
    match failure {
        Some(error) if results.is_empty() => return Err(error),
        Some(error) => tracing::warn!(error = error.to_string(), "background work has failed on a shard"),
        None => {}
    }
    Ok(results)
}

fn distinct<'a>(tenants: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    std::collections::BTreeSet::from_iter(tenants).into_iter().collect()
}
