//! Where tests run. A setup is a mode, a store, a pool and a scheduler. Each macro here names a set of
//! setups, and makes a `#[test]` for each of them from each test that it is given.
//!
//! A test runs along the one axis that it is about:
//!
//! | It is about | It runs |
//! |---|---|
//! | Logic that is decided above any store | `in_every_mode!`, or on `sqlite` alone |
//! | What our SQL or a store does | `on_every_engine!`, `on_database_servers!`, `everywhere!`, `reserving!` or `with_steps!` |
//! | How a client library sends, stops and reports a statement | `on_every_driver!`, `on_network_drivers!` or `with_steps_on_every_driver!` |
//!
//! The second kind runs on diesel-async, in setups whose names begin with `any_`. The environment can put those on
//! [another driver](crate::support::fixture::Backend::chosen), as the full run does.

/// Runs tests on the listed setups: `run_on!([all_sqlite all_postgres] first_test, second_test)`.
macro_rules! run_on {
    ($setups:tt $($test:ident),+ $(,)?) => { $(run_on!(@ $test $setups);)+ };
    (@ $test:ident [$($setup:ident)+]) => { mod $test { $(setup!($setup, $test);)+ } };
}

/// A setup whose name gives no mode is transactional, and one that names no driver is on diesel-async. Those that
/// begin with `all_` stand for one on each driver.
#[rustfmt::skip]
macro_rules! setup {
    (all_sqlite, $test:ident) => { setup!(sqlite, $test); setup!(blocking_sqlite, $test); };
    (all_postgres, $test:ident) => { setup!(postgres, $test); setup!(blocking_postgres, $test); setup!(sqlx, $test); };
    (all_sqlite_reserve, $test:ident) => { setup!(sqlite_reserve, $test); setup!(blocking_sqlite_reserve, $test); };
    (all_postgres_reserve, $test:ident) => { setup!(postgres_reserve, $test); setup!(blocking_postgres_reserve, $test); setup!(sqlx_reserve, $test); };
    (any_sqlite, $test:ident) => { setup!(any_sqlite, $test, Transactional, Sql(Sqlite, Deadpool), Many); };
    (any_sqlite_reserve, $test:ident) => { setup!(any_sqlite_reserve, $test, Reserve, Sql(Sqlite, Deadpool), One); };
    (any_postgres, $test:ident) => { setup!(any_postgres, $test, Transactional, Sql(Postgres, Deadpool), Many, "needs PostgreSQL"); };
    (any_postgres_reserve, $test:ident) => { setup!(any_postgres_reserve, $test, Reserve, Sql(Postgres, Bb8), Many, "needs PostgreSQL"); };
    (blocking_sqlite, $test:ident) => { setup!(blocking_sqlite, $test, Transactional, Sql(Sqlite, R2d2), One); };
    (blocking_sqlite_reserve, $test:ident) => { setup!(blocking_sqlite_reserve, $test, Reserve, Sql(Sqlite, R2d2), Many); };
    (blocking_postgres, $test:ident) => { setup!(blocking_postgres, $test, Transactional, Sql(Postgres, R2d2), One, "needs PostgreSQL"); };
    (blocking_postgres_reserve, $test:ident) => { setup!(blocking_postgres_reserve, $test, Reserve, Sql(Postgres, R2d2), Many, "needs PostgreSQL"); };
    (blocking_pgbouncer, $test:ident) => { setup!(blocking_pgbouncer, $test, Transactional, Sql(PgBouncer, R2d2), Many, "needs PostgreSQL and PgBouncer"); };
    (sqlx, $test:ident) => { setup!(sqlx, $test, Transactional, Sql(Postgres, Sqlx), Many, "needs PostgreSQL"); };
    (sqlx_one_thread, $test:ident) => { setup!(sqlx_one_thread, $test, Transactional, Sql(Postgres, Sqlx), One, "needs PostgreSQL"); };
    (sqlx_reserve, $test:ident) => { setup!(sqlx_reserve, $test, Reserve, Sql(Postgres, Sqlx), One, "needs PostgreSQL"); };
    (sqlite, $test:ident) => { setup!(sqlite, $test, Transactional, Sql(Sqlite, Deadpool), Many); };
    (sqlite_bb8_one_thread, $test:ident) => { setup!(sqlite_bb8_one_thread, $test, Transactional, Sql(Sqlite, Bb8), One); };
    (postgres, $test:ident) => { setup!(postgres, $test, Transactional, Sql(Postgres, Deadpool), Many, "needs PostgreSQL"); };
    (postgres_bb8, $test:ident) => { setup!(postgres_bb8, $test, Transactional, Sql(Postgres, Bb8), Many, "needs PostgreSQL"); };
    (postgres_one_thread, $test:ident) => { setup!(postgres_one_thread, $test, Transactional, Sql(Postgres, Deadpool), One, "needs PostgreSQL"); };
    (postgres_bb8_one_thread, $test:ident) => { setup!(postgres_bb8_one_thread, $test, Transactional, Sql(Postgres, Bb8), One, "needs PostgreSQL"); };
    (mariadb_one_thread, $test:ident) => { setup!(mariadb_one_thread, $test, Transactional, Sql(Mariadb, Bb8), One, "needs MariaDB"); };
    (mysql_one_thread, $test:ident) => { setup!(mysql_one_thread, $test, Transactional, Sql(Mysql, Deadpool), One, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (pgbouncer, $test:ident) => { setup!(pgbouncer, $test, Transactional, Sql(PgBouncer, Deadpool), Many, "needs PostgreSQL and PgBouncer"); };
    (mariadb, $test:ident) => { setup!(mariadb, $test, Transactional, Sql(Mariadb, Bb8), Many, "needs MariaDB"); };
    (mysql, $test:ident) => { setup!(mysql, $test, Transactional, Sql(Mysql, Deadpool), Many, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (sqlite_reserve, $test:ident) => { setup!(sqlite_reserve, $test, Reserve, Sql(Sqlite, Deadpool), One); };
    (postgres_reserve, $test:ident) => { setup!(postgres_reserve, $test, Reserve, Sql(Postgres, Bb8), Many, "needs PostgreSQL"); };
    (pgbouncer_reserve, $test:ident) => { setup!(pgbouncer_reserve, $test, Reserve, Sql(PgBouncer, Deadpool), Many, "needs PostgreSQL and PgBouncer"); };
    (mariadb_reserve, $test:ident) => { setup!(mariadb_reserve, $test, Reserve, Sql(Mariadb, Deadpool), Many, "needs MariaDB"); };
    (mysql_reserve, $test:ident) => { setup!(mysql_reserve, $test, Reserve, Sql(Mysql, Bb8), Many, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (redis_reserve, $test:ident) => { setup!(redis_reserve, $test, Reserve, Redis, Many, "needs Redis"); };
    (memory_reserve, $test:ident) => { setup!(memory_reserve, $test, Reserve, Memory, Many); };
    (best_effort, $test:ident) => { setup!(best_effort, $test, BestEffort, Memory, Many); };
    ($name:ident, $test:ident, $mode:ident, $backend:ident $(($engine:ident, $pool:ident))?, $threads:ident $(, $needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $name() {
            use $crate::support::fixture::{Backend, Mode, Threads, run};
            let backend = Backend::$backend $((onceward_tests::Engine::$engine, onceward_tests::PoolKind::$pool))?;
            let backend = if stringify!($name).starts_with("any_") { backend.chosen() } else { backend };
            run(Mode::$mode, backend, Threads::$threads, |fixture| Box::pin(super::$test(fixture)));
        }
    };
}

/// Every mode, for what is decided before any store is asked.
macro_rules! in_every_mode {
    ($($tests:tt)+) => { run_on!([sqlite memory_reserve best_effort] $($tests)+); };
}

/// Every mode, on every kind of store that it can use. MariaDB and MySQL share their SQL, so each takes one mode.
macro_rules! everywhere {
    ($($tests:tt)+) => {
        run_on!([
            any_sqlite any_postgres mariadb
            any_sqlite_reserve any_postgres_reserve mysql_reserve redis_reserve memory_reserve best_effort
        ] $($tests)+);
    };
}

/// Transactional mode on every engine.
macro_rules! on_every_engine {
    ($($tests:tt)+) => { run_on!([any_sqlite any_postgres mariadb mysql] $($tests)+); };
}

/// Transactional mode on the engines that are servers, and take more than one writer.
macro_rules! on_database_servers {
    ($($tests:tt)+) => { run_on!([any_postgres mariadb mysql] $($tests)+); };
}

/// Reserve mode on every kind of store.
macro_rules! reserving {
    ($($tests:tt)+) => {
        run_on!([any_sqlite_reserve any_postgres_reserve mariadb_reserve redis_reserve memory_reserve] $($tests)+);
    };
}

/// Reserve mode on the stores that outlive a process.
macro_rules! reserving_durably {
    ($($tests:tt)+) => {
        run_on!([any_sqlite_reserve any_postgres_reserve mariadb_reserve mysql_reserve redis_reserve] $($tests)+);
    };
}

/// Reserve mode on every engine.
macro_rules! with_steps {
    ($($tests:tt)+) => { run_on!([any_sqlite_reserve any_postgres_reserve mariadb_reserve mysql_reserve] $($tests)+); };
}

/// Transactional mode through every driver, with both of diesel-async's pools and both of tokio's schedulers.
macro_rules! on_every_driver {
    ($($tests:tt)+) => {
        run_on!([any_postgres blocking_postgres sqlx pgbouncer mariadb mysql sqlite_bb8_one_thread blocking_sqlite] $($tests)+);
    };
}

/// The same, for the drivers that reach a server.
macro_rules! on_network_drivers {
    ($($tests:tt)+) => { run_on!([any_postgres blocking_postgres sqlx pgbouncer mariadb] $($tests)+); };
}

/// Reserve mode through every driver.
macro_rules! with_steps_on_every_driver {
    ($($tests:tt)+) => {
        run_on!([
            any_postgres_reserve blocking_postgres_reserve sqlx_reserve pgbouncer_reserve mariadb_reserve mysql_reserve
            all_sqlite_reserve
        ] $($tests)+);
    };
}
