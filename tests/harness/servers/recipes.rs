//! The command lines of each server.

use std::{env, ffi::OsString, fs, path::PathBuf};

use nix::sys::signal::Signal;

use super::Fsync;

pub(super) struct Recipe {
    /// Makes an empty `data` folder. That takes seconds, so only the first server of its kind runs it, and others get a copy.
    pub initialise: Option<Vec<String>>,
    /// The commands to run after that, before it first serves.
    pub install: Vec<Vec<String>>,
    pub serve: Vec<String>,
    pub url: String,
    pub crash: Signal,
}

impl Recipe {
    pub(super) fn with_flags(mut self, flags: &str) -> Self {
        self.serve.extend(flags.split_whitespace().map(str::to_owned));
        self
    }

    /// Makes `key.pem` and a self-signed `certificate.pem` for 127.0.0.1, in the server's folder.
    pub(super) fn with_certificate(mut self) -> Self {
        let flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem \
                     -out certificate.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
                     -addext basicConstraints=critical,CA:FALSE";
        self.install.push(words("openssl", &[], flags));
        self
    }
}

/// Debian keeps its servers off an ordinary user's `PATH`. `ONCEWARD_POSTGRES_BIN` names the folder of
/// another PostgreSQL to use.
pub(super) fn search_path() -> OsString {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin")).max().into_iter();
    let path = env::var_os("PATH").unwrap_or_default();
    let chosen = env::var_os("ONCEWARD_POSTGRES_BIN").map(PathBuf::from).into_iter();
    let folders = chosen.chain(debian).chain([PathBuf::from("/usr/sbin")]).chain(env::split_paths(&path));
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
        initialise: Some(words("initdb", &data, "-U postgres -A trust -E UTF8 --no-locale --no-sync")),
        install: Vec::new(),
        serve: words("postgres", &data, &flags),
        url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        // Its backends would outlive a SIGKILL. This ends them too, and recovery runs on restart.
        crash: Signal::SIGQUIT,
    }
}

pub(super) fn postgres_standby(folder: &str, port: u16, primary: u16, fsync: Fsync) -> Recipe {
    let flags =
        format!("-h 127.0.0.1 -p {primary} -U postgres --write-recovery-conf --checkpoint=fast --no-sync");
    let copy = words("pg_basebackup", &["-D".to_owned(), format!("{folder}/data")], &flags);
    Recipe { initialise: None, install: vec![copy], ..postgres(folder, port, fsync) }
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
        initialise: None,
        install: Vec::new(),
        serve: words("pgbouncer", &[], "pgbouncer.ini"),
        url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        crash: Signal::SIGKILL,
    }
}

/// `ONCEWARD_MARIADB_FLAGS` adds to its command line.
pub(super) fn mariadb(folder: &str, port: u16, fsync: Fsync) -> Recipe {
    let chosen = env::var("ONCEWARD_MARIADB_FLAGS").unwrap_or_default();
    let install = "--auth-root-authentication-method=normal --skip-test-db --innodb-log-file-size=16M";
    let flags = format!("{} --innodb-log-file-size=16M {chosen}", innodb(port, fsync));
    Recipe {
        initialise: Some(words("mariadb-install-db", &mysql_paths(folder), install)),
        install: Vec::new(),
        serve: words("mariadbd", &mysql_paths(folder), &flags),
        url: format!("mariadb://root@127.0.0.1:{port}/mysql?prefer_socket=false"),
        crash: Signal::SIGKILL,
    }
}

pub(super) fn mysql(folder: &str, port: u16, fsync: Fsync) -> Recipe {
    let mysqld = env::var("ONCEWARD_MYSQLD").expect("ONCEWARD_MYSQLD names MySQL's mysqld");
    let flags = format!("{} --mysqlx=OFF --skip-log-bin", innodb(port, fsync));
    Recipe {
        initialise: Some(words(&mysqld, &mysql_paths(folder), "--initialize-insecure")),
        install: Vec::new(),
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
    // InnoDB's default of 128 MiB is for far smaller tables than a run at full size has.
    let memory = std::env::var_os("ONCEWARD_RECORDS").map_or("", |_| "--innodb-buffer-pool-size=2G");
    format!("--port={port} --bind-address=127.0.0.1 --socket=socket --max-connections=400 {flush} {memory}")
}

pub(super) fn redis(program: &str, port: u16, fsync: Fsync) -> Recipe {
    let fsync = if fsync == Fsync::On { "always" } else { "no" };
    let flags = format!("--port {port} --bind 127.0.0.1 --appendonly yes --appendfsync {fsync}");
    Recipe {
        initialise: None,
        install: Vec::new(),
        serve: words(program, &["--save".to_owned(), String::new()], &flags),
        url: format!("redis://127.0.0.1:{port}"),
        crash: Signal::SIGKILL,
    }
}

pub(super) fn sentinel(folder: &str, port: u16, primary: u16) -> Recipe {
    let settings = format!(
        "port {port}\nbind 127.0.0.1\nsentinel monitor primary 127.0.0.1 {primary} 1\n\
         sentinel down-after-milliseconds primary 2000\nsentinel failover-timeout primary 4000\n"
    );
    fs::write(format!("{folder}/template"), settings).expect("the folder is writable");
    Recipe {
        initialise: None,
        // It rewrites its settings, so they must be its own user's.
        install: vec![words("cp", &[], "template sentinel.conf")],
        serve: words("redis-server", &[], "sentinel.conf --sentinel"),
        url: format!("redis://127.0.0.1:{port}"),
        crash: Signal::SIGKILL,
    }
}
