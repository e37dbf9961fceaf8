//! The script against the local counters, on a real Redis whose clock the test supplies.

use std::cell::RefCell;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use proptest::test_runner::TestRunner;
use redis::{Connection, Script};

use super::{TENANTS, calls, limits, seeded};
use crate::policy::limit::config::Rule;
use crate::policy::limit::counter::Counter;
use crate::policy::limit::custom::LimitRequest;
use crate::policy::limit::redis::{SOURCE, invocation};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(directory: &std::path::Path) -> (Server, Connection) {
    let mut command = Command::new("redis-server");
    command.args(["--port", "0", "--save", "", "--unixsocket", "socket"]).current_dir(directory);
    let mut server = Server(command.stdout(Stdio::null()).spawn().expect("redis-server is on the PATH"));
    let client = redis::Client::open(format!("unix://{}/socket", directory.display())).unwrap();
    loop {
        if let Ok(connection) = client.get_connection() {
            return (server, connection);
        }
        assert_eq!(server.0.try_wait().unwrap(), None, "redis-server ended");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_answers_as_the_local_meters_do() {
    let directory = tempfile::tempdir().unwrap();
    let (_server, connection) = start(directory.path());
    let connection = RefCell::new(connection);
    // Expiry runs on the real clock, so it is put off as well.
    let source = SOURCE.replace("redis.call('TIME')", "{ 0, ARGV[#ARGV] }").replace("+ 1000)", "+ 1e9)");
    let script = Script::new(&source);
    let micros = |span: Duration| Duration::from_micros(span.as_nanos().div_ceil(1000).try_into().unwrap());

    let cases = (limits(Duration::from_millis(1)), calls());
    let outcome = TestRunner::new(seeded(300)).run(&cases, |(limit, calls)| {
        let connection = &mut *connection.borrow_mut();
        redis::cmd("FLUSHALL").exec(connection).unwrap();
        let rule @ Rule { algorithm, requests, per, burst, .. } = limit.rule();
        let mut counters = TENANTS.map(|_| Counter::new(algorithm));
        let (mut now, mut told) = (Duration::from_secs(4_000_000_000), Duration::ZERO);
        for call in calls {
            now += call.gap(per, told, Duration::from_micros(1));
            let (tenant, max_wait) = (Some(TENANTS[call.tenant]), call.max_wait(per));
            let request = LimitRequest { bucket: "b", tenant, algorithm, requests, per, burst, max_wait };
            let (admitted, wait) =
                invocation(&script, "", &request).arg(now.as_micros()).invoke(connection).unwrap();
            told = Duration::from_micros(wait);

            // The script rounds a wait up to a microsecond before it compares it with the longest.
            let longest =
                || max_wait.map_or(Duration::MAX, |wait| wait.saturating_sub(Duration::from_nanos(999)));
            let local = counters[call.tenant].take(&rule, now.as_nanos(), longest);
            assert_eq!(if admitted { Ok(told) } else { Err(told) }, local.map(micros).map_err(micros));
        }
        Ok(())
    });
    outcome.unwrap();
}
