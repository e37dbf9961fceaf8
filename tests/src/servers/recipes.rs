//! The command lines of each server.

use std::{env, ffi::OsString, fs, path::PathBuf};

use nix::sys::signal::Signal;

use super::Fsync;

pub(super) struct Recipe {
    pub install: Option<Vec<String>>,
    pub serve: Vec<String>,
    pub url: String,
    pub crash: Signal,
}

/// Debian keeps its servers off an ordinary user's `PATH`.
pub(super) fn search_path() -> OsString {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin")).max().into_iter();
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = debian.chain([PathBuf::from("/usr/sbin")]).chain(env::split_paths(&path));
    env::join_paths(folders).expect("the folders came from a path")
}

/// A command line. Only `program` and `paths` may hold spaces.
fn words(program: &str, paths: &[String], flags: &str) -> Vec<String> {
    let paths = paths.iter().map(String::as_str);
    [program].into_iter().chain(paths).chain(flags.split_whitespace()).map(str::to_owned).collect()
}

pub(super) fn postgres(folder: &str, port: u16, fsync: Fsync) -> Recipe {
    let data = ["-D".to_owned(), format!("{folder}/data")];
    let fsync = if fsync == Fsync::On { "on" } else { "off" };
    let flags = format!(
        "-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=400 \
         -c fsync={fsync} -c full_page_writes={fsync}"
    );
    Recipe {
        install: Some(words("initdb", &data, "-U postgres -A trust -E UTF8 --no-locale --no-sync")),
        serve: words("postgres", &data, &flags),
        url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        // Its backends would outlive a SIGKILL. This ends them too, and recovery runs on restart.
        crash: Signal::SIGQUIT,
    }
}

pub(super) fn pgbouncer(folder: &str, port: u16, postgres: u16) -> Recipe {
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={postgres}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\nserver_round_robin = 1\n\
         max_client_conn = 500\ndefault_pool_size = 20\nserver_idle_timeout = 5\nserver_login_retry = 1\n"
    );
    for (name, text) in [("pgbouncer.ini", &*settings), ("users", "\"postgres\" \"\"\n\"app\" \"\"\n")] {
        fs::write(format!("{folder}/{name}"), text).expect("the folder is writable");
    }
    Recipe {
        install: None,
        serve: words("pgbouncer", &[], "pgbouncer.ini"),
        url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        crash: Signal::SIGKILL,
    }
}

pub(super) fn mariadb(folder: &str, port: u16, fsync: Fsync) -> Recipe {
    let install = "--auth-root-authentication-method=normal --skip-test-db --innodb-log-file-size=16M";
    let flags = format!("{} --innodb-log-file-size=16M", innodb(port, fsync));
    Recipe {
        install: Some(words("mariadb-install-db", &mysql_paths(folder), install)),
        serve: words("mariadbd", &mysql_paths(folder), &flags),
        url: format!("mariadb://root@127.0.0.1:{port}/mysql?prefer_socket=false"),
        crash: Signal::SIGKILL,
    }
}

pub(super) fn mysql(folder: &str, port: u16, fsync: Fsync) -> Recipe {
    let mysqld = env::var("ONCEWARD_MYSQLD").expect("ONCEWARD_MYSQLD names MySQL's mysqld");
    let flags = format!("{} --mysqlx=OFF --skip-log-bin", innodb(port, fsync));
    Recipe {
        install: Some(words(&mysqld, &mysql_paths(folder), "--initialize-insecure")),
        serve: words(&mysqld, &mysql_paths(folder), &flags),
        url: format!("mysql://root@127.0.0.1:{port}/mysql?prefer_socket=false"),
        crash: Signal::SIGKILL,
    }
}

fn mysql_paths(folder: &str) -> [String; 3] {
    ["--no-defaults".to_owned(), format!("--datadir={folder}/data"), format!("--tmpdir={folder}")]
}

fn innodb(port: u16, fsync: Fsync) -> String {
    let flush = match fsync {
        Fsync::On => "--innodb-flush-log-at-trx-commit=1",
        Fsync::Off => {
            "--innodb-flush-log-at-trx-commit=2 --innodb-flush-method=nosync --innodb-file-per-table=0"
        }
    };
    format!("--port={port} --bind-address=127.0.0.1 --socket=socket --max-connections=400 {flush}")
}

pub(super) fn redis(_: &str, port: u16, fsync: Fsync) -> Recipe {
    let fsync = if fsync == Fsync::On { "always" } else { "no" };
    let flags = format!("--port {port} --bind 127.0.0.1 --appendonly yes --appendfsync {fsync}");
    Recipe {
        install: None,
        serve: words("redis-server", &["--save".to_owned(), String::new()], &flags),
        url: format!("redis://127.0.0.1:{port}"),
        crash: Signal::SIGKILL,
    }
}
