//! Where a test runs: each macro names a set of places, and takes the tests to run in them.

macro_rules! places {
    ($places:tt $($test:ident),+ $(,)?) => { $(places!(@ $test $places);)+ };
    (@ $test:ident [$($place:ident)+]) => { mod $test { $(place!($place, $test);)+ } };
}

/// A place whose name gives no mode is transactional.
#[rustfmt::skip]
macro_rules! place {
    (sqlite, $test:ident) => { place!(sqlite, $test, Transactional, Sql(Sqlite, Deadpool), Many); };
    (sqlite_bb8_one_thread, $test:ident) => { place!(sqlite_bb8_one_thread, $test, Transactional, Sql(Sqlite, Bb8), One); };
    (postgres, $test:ident) => { place!(postgres, $test, Transactional, Sql(Postgres, Deadpool), Many, "needs PostgreSQL"); };
    (postgres_bb8, $test:ident) => { place!(postgres_bb8, $test, Transactional, Sql(Postgres, Bb8), Many, "needs PostgreSQL"); };
    (postgres_one_thread, $test:ident) => { place!(postgres_one_thread, $test, Transactional, Sql(Postgres, Deadpool), One, "needs PostgreSQL"); };
    (postgres_bb8_one_thread, $test:ident) => { place!(postgres_bb8_one_thread, $test, Transactional, Sql(Postgres, Bb8), One, "needs PostgreSQL"); };
    (mariadb_one_thread, $test:ident) => { place!(mariadb_one_thread, $test, Transactional, Sql(Mariadb, Bb8), One, "needs MariaDB"); };
    (mysql_one_thread, $test:ident) => { place!(mysql_one_thread, $test, Transactional, Sql(Mysql, Deadpool), One, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (pgbouncer, $test:ident) => { place!(pgbouncer, $test, Transactional, Sql(PgBouncer, Deadpool), Many, "needs PostgreSQL and PgBouncer"); };
    (mariadb, $test:ident) => { place!(mariadb, $test, Transactional, Sql(Mariadb, Bb8), Many, "needs MariaDB"); };
    (mysql, $test:ident) => { place!(mysql, $test, Transactional, Sql(Mysql, Deadpool), Many, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (sqlite_reserve, $test:ident) => { place!(sqlite_reserve, $test, Reserve, Sql(Sqlite, Deadpool), One); };
    (postgres_reserve, $test:ident) => { place!(postgres_reserve, $test, Reserve, Sql(Postgres, Bb8), Many, "needs PostgreSQL"); };
    (pgbouncer_reserve, $test:ident) => { place!(pgbouncer_reserve, $test, Reserve, Sql(PgBouncer, Deadpool), Many, "needs PostgreSQL and PgBouncer"); };
    (mariadb_reserve, $test:ident) => { place!(mariadb_reserve, $test, Reserve, Sql(Mariadb, Deadpool), Many, "needs MariaDB"); };
    (mysql_reserve, $test:ident) => { place!(mysql_reserve, $test, Reserve, Sql(Mysql, Bb8), Many, "needs MySQL, in ONCEWARD_MYSQLD"); };
    (redis_reserve, $test:ident) => { place!(redis_reserve, $test, Reserve, Redis, Many, "needs Redis"); };
    (memory_reserve, $test:ident) => { place!(memory_reserve, $test, Reserve, Memory, Many); };
    (sqlite_released, $test:ident) => { place!(sqlite_released, $test, Reserve, Sql(Sqlite, Deadpool), Many, "needs ONCEWARD_RELEASED_SERVER"); };
    (best_effort, $test:ident) => { place!(best_effort, $test, BestEffort, Memory, Many); };
    ($name:ident, $test:ident, $mode:ident, $home:ident $(($engine:ident, $pool:ident))?, $threads:ident $(, $needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $name() {
            use $crate::conformance::world::{Home, Mode, Threads, run};
            let home = Home::$home $((onceward_tests::Engine::$engine, onceward_tests::PoolKind::$pool))?;
            run(Mode::$mode, home, Threads::$threads, |world| Box::pin(super::$test(world)));
        }
    };
}

/// Every mode, on every store that it can use.
macro_rules! everywhere {
    ($($tests:tt)+) => {
        places!([
            sqlite postgres pgbouncer mariadb mysql
            sqlite_reserve postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve
            redis_reserve memory_reserve best_effort
        ] $($tests)+);
    };
}

/// Every mode, for what is decided before any store is asked.
macro_rules! in_every_mode {
    ($($tests:tt)+) => { places!([sqlite memory_reserve best_effort] $($tests)+); };
}

/// Transactional mode on every engine, with both pools and both of tokio's schedulers.
macro_rules! transactional {
    ($($tests:tt)+) => {
        places!([sqlite sqlite_bb8_one_thread postgres postgres_bb8 pgbouncer mariadb mysql] $($tests)+);
    };
}

/// Every engine, once.
macro_rules! on_every_engine {
    ($($tests:tt)+) => { places!([sqlite postgres pgbouncer mariadb mysql] $($tests)+); };
}

/// Transactional mode on the engines that are servers, and take more than one writer.
macro_rules! on_database_servers {
    ($($tests:tt)+) => { places!([postgres pgbouncer mariadb mysql] $($tests)+); };
}

/// Reserve mode on every store.
macro_rules! reserving {
    ($($tests:tt)+) => {
        places!([
            sqlite_reserve postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve
            redis_reserve memory_reserve
        ] $($tests)+);
    };
}

/// Reserve mode on the stores that outlive a process.
macro_rules! reserving_durably {
    ($($tests:tt)+) => {
        places!([
            sqlite_reserve postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve redis_reserve
        ] $($tests)+);
    };
}

/// Reserve mode on every engine.
macro_rules! with_steps {
    ($($tests:tt)+) => {
        places!([sqlite_reserve postgres_reserve pgbouncer_reserve mariadb_reserve mysql_reserve] $($tests)+);
    };
}
