//! Child processes and folders that do not outlive this process, however it ends.
//!
//! No destructor runs for a static or after a kill. So each has a watchdog: a shell that waits for
//! its standard input to close, and then cleans up.

use std::{
    ffi::OsStr,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};

/// A child process, ended when this is dropped or this process dies.
pub struct Process {
    child: Child,
    last_signal: Signal,
    watchdog: Watchdog,
}

impl Process {
    /// Starts a process that SIGKILL will end.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_ended_by(command, Signal::SIGKILL)
    }

    pub(crate) fn spawn_ended_by(command: &mut Command, last_signal: Signal) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {}: {error}. Is it installed?", command.get_program().display())
        });
        let watchdog =
            Watchdog::run(r#"kill "-$1" "$2""#, [last_signal as u32, child.id()].map(|n| n.to_string()));
        Self { child, last_signal, watchdog }
    }

    /// The process's id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the process can be signalled");
    }

    /// Sends it SIGSTOP, and waits until every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let stopped_or_dead = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid()), stopped_or_dead).expect("the process is our child");
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id().try_into().expect("a pid is positive"))
    }

    /// How it ended, if it has.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is our child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exited().is_none() {
            self.signal(self.last_signal);
            self.signal(Signal::SIGCONT);
        }
        self.watchdog.dismiss();
        _ = self.child.wait();
    }
}

/// A temporary folder, removed when this is dropped or this process dies.
pub(crate) struct Folder {
    path: PathBuf,
    watchdog: Watchdog,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let path = tempfile::Builder::new().prefix("onceward-").tempdir().expect("a temporary folder").keep();
        // The pause lets a server that is dying too finish writing.
        let watchdog = Watchdog::run(r#"sleep 2; rm -rf "$1""#, [&path]);
        Self { path, watchdog }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.path);
        self.watchdog.dismiss();
    }
}

pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn run(cleanup: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read dismissed || {{ {cleanup}; }}")).arg("watchdog").args(arguments);
        // In a group of its own, it survives the Ctrl-C that ends us.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("sh runs"))
    }

    fn dismiss(&mut self) {
        _ = self.0.stdin.as_mut().map(|stdin| stdin.write_all(b"\n"));
        _ = self.0.wait();
    }
}

/// A loopback port that is free now. It is below the range that outgoing connections draw from, so
/// it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    let ports = (0..20_000).map(|_| 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    { ports }.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).expect("a free port")
}
