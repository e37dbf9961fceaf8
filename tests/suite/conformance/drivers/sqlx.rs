//! sqlx, written as its users write it.

use ::sqlx::postgres::PgPoolOptions;
use ::sqlx::{Connection, PgConnection};
use onceward::Runtime;

use super::*;

run_on!([sqlx] no_write_commits_after_a_nested_begin_has_failed);
run_on!([sqlx] a_nested_transaction_is_a_savepoint, the_spare_connection_is_set_up_like_the_pools);

async fn insert(connection: &mut PgConnection, label: &str) -> ::sqlx::Result<()> {
    ::sqlx::query("INSERT INTO effects VALUES ($1)").bind(label).execute(connection).await.map(drop)
}

async fn a_nested_transaction_is_a_savepoint(fx: Fixture) {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&fx.db().url()).unwrap();
    let runtime = Runtime::builder()
        .database(pool.clone())
        .migrate()
        .single_tenant()
        .callers_share_keys()
        .build()
        .await
        .unwrap();
    let done = runtime.once("nest", "key").run(async |tx| {
        let mut committed = tx.begin().await?;
        insert(&mut committed, "committed").await?;
        let mut dropped = committed.begin().await?;
        insert(&mut dropped, "dropped").await?;
        drop(dropped);
        Ok(committed.commit().await?)
    });
    done.await.unwrap();

    let left_open = runtime.once("nest", "left open").run(async |tx| {
        let mut nested = tx.begin().await?;
        insert(&mut nested, "left open").await?;
        std::mem::forget(nested);
        Ok(())
    });
    assert_eq!(left_open.await.unwrap_err().reason(), Some(Reason::HandlerFailed));

    // The pool's next user has a connection that is in no transaction.
    insert(&mut pool.acquire().await.unwrap(), "next").await.unwrap();
    assert_eq!(fx.db().effects().await, ["committed", "next"]);
}

/// sqlx answers a nested `begin` that fails, or is dropped halfway, by rolling back the transaction around it too.
async fn no_write_commits_after_a_nested_begin_has_failed(fx: Fixture) {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(&fx.db().url()).unwrap();
    let runtime = Runtime::builder()
        .database(pool.clone())
        .migrate()
        .single_tenant()
        .callers_share_keys()
        .build()
        .await
        .unwrap();
    for failure in ["begin_with", "dropped", "aborted"] {
        let carries_on = runtime.once("nest", failure).run(async |tx| {
            insert(tx, "rolled back").await?;
            match failure {
                "begin_with" => drop(tx.begin_with("BEGIN").await),
                "dropped" => drop(futures_util::FutureExt::now_or_never(tx.begin())),
                _ => drop(::sqlx::query("SELECT 1 / 0").execute(&mut *tx).await),
            }
            for _ in 0..5 {
                if let Ok(mut nested) = tx.begin().await {
                    _ = insert(&mut nested, failure).await;
                    _ = nested.commit().await;
                }
                _ = insert(tx, failure).await;
            }
            Ok(())
        });
        // The dropped `begin` may have had its answer at once, and then nothing has failed.
        match carries_on.await {
            Ok(_) if failure == "dropped" => fx.db().execute("DELETE FROM effects").await,
            ended => assert_eq!(ended.unwrap_err().reason(), Some(Reason::HandlerFailed), "{failure}"),
        }
        insert(&mut pool.acquire().await.unwrap(), "next").await.unwrap();
        assert_eq!(fx.db().effects().await, ["next"], "{failure}");
        fx.db().execute("DELETE FROM effects").await;
    }
}

async fn the_spare_connection_is_set_up_like_the_pools(fx: Fixture) {
    fx.db().execute("CREATE SCHEMA hooked").await;
    let node = fx.probe().pool_size(1).on_connect("SET search_path = hooked").start().await;
    let answer = node.send(&Call::to(RESERVE).key("key").doing([gate("g")]));
    fx.points.reached("g").await;
    let _the_whole_pool = node.pool().checkout().await.unwrap();
    fx.points.open("g");
    answer.await.executed();
    assert_eq!(fx.db().count("hooked.onceward_records WHERE state = 'completed'").await, 1);
}
