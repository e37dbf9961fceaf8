//! Citus. A test with `citus_itself` in its name starts a cluster. The others run on plain PostgreSQL, with a stand-in for the
//! extension. With `ONCEWARD_CITUS` set, the rest of the suite runs on a cluster too.

mod busy_pool;
mod distributing;
mod layouts;
mod silence;
mod statements;
mod workers;

use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Each type that a tenant may have, with two tenants of that type.
const TENANTS: [(&str, [&str; 2]); 3] = [
    ("text", ["acme", "o'neil"]),
    ("uuid", ["67e55044-10b1-426f-9247-bb680e5fe0c8", "0b5cdd1e-7a63-4f0e-9d35-3c2f1f4a8e11"]),
    ("bigint", ["7", "-9000000000"]),
];

/// Runs tests on a cluster, through each driver. Its database has none of our tables yet, and nothing is distributed.
macro_rules! on_citus {
    ($($test:ident),+ $(,)?) => {
        mod citus_itself {
            $(mod $test { $crate::conformance::recovery::citus::on_citus!(@ $test deadpool Deadpool, r2d2 R2d2, sqlx Sqlx); })+
        }
    };
    (@ $test:ident $($name:ident $pool:ident),+) => {$(
        #[test]
        #[ignore = "needs PostgreSQL with Citus"]
        fn $name() {
            use $crate::{conformance::recovery::citus::on_a_cluster, support::prelude::*};
            run(Mode::Transactional, Backend::Sql(Engine::Postgres, PoolKind::$pool), Threads::Many, |fx| {
                Box::pin(async { super::super::$test(on_a_cluster(fx).await).await })
            });
        }
    )+};
}
use on_citus;

async fn on_a_cluster(fx: Fixture) -> Fixture {
    let fx = fx.on(Server::citus(Fsync::Off).await).await;
    fx.db().add_workers().await;
    // As it is by default. The harness has it on, so that a table which another test makes needs no more said.
    fx.db().execute_as_admin("ALTER ROLE app SET citus.use_citus_managed_tables = off").await;
    fx
}

/// The fixture as it is if it is on a cluster, or else on a PostgreSQL of its own that has the stand-in.
async fn with_citus_or_its_stand_in(fx: Fixture) -> Fixture {
    if fx.db().is_on_citus() {
        return fx;
    }
    let fx = fx.on_private_server().await;
    fx.db().execute_as_admin(include_str!("stand_in.sql")).await;
    fx
}

async fn distribute(fx: &Fixture, tenant_type: &str, default: &str) {
    fx.db().distribute_test_tables(tenant_type, default).await;
    fx.db().distribute_with("effects").await.unwrap();
}

/// One tenant's calls, whose effects are on its own shard.
#[derive(Clone, Copy)]
struct Customer<'a>(&'a str);

impl Customer<'_> {
    fn call(self, method: Method, key: &str, script: impl Into<Vec<Action>>) -> Call {
        Call::to(method).key(key).tenant(self.0).doing(script)
    }

    fn write(self, label: &str) -> Action {
        sql(format!("INSERT INTO effects (label, tenant) VALUES ('{label}', {})", self.literal()))
    }

    fn literal(self) -> String {
        format!("'{}'", self.0.replace('\'', "''"))
    }

    async fn effects(self, fx: &Fixture) -> Vec<String> {
        fx.db()
            .texts(&format!("SELECT label AS v FROM effects WHERE tenant = {} ORDER BY 1", self.literal()))
            .await
    }

    /// Makes a call of each kind, and checks what comes of it. `mail` must get no other tenant's messages meanwhile.
    async fn use_every_feature(self, fx: &Fixture, node: &Node, mail: &mut Subscriber) {
        let sends =
            [self.write("paid"), publish_ordered("mail", "1", "k"), publish_ordered("mail", "2", "k")];
        let pay = self.call(TRANSACT, "pay", sends).booking("b-1");
        assert_eq!(node.send(&pay).await.executed(), node.send(&pay).await.replayed());
        for text in ["1", "2"] {
            let delivery = mail.next().await;
            assert_eq!((delivery.tenant(), delivery.payload()), (Some(self.0), text.as_bytes()));
        }

        let steps = [
            step("a", [self.write("held")]),
            fails_at_first(),
            wait_for("paid", DAY, []),
            step("b", [self.write("booked")]),
        ];
        let book = self.call(STEPS, "book", steps);
        not_final(node.send(&book).await);
        reaches(node, &book, CallState::Waiting).await;
        node.send(&self.call(TRANSACT, "signal", [signal("paid", "yes")])).await.executed();
        reaches(node, &book, CallState::Completed).await;

        let undone = self.call(
            STEPS,
            "undone",
            [step("a", [undo_with(publish("mail", "undo"))]), compensate(Code::NotFound)],
        );
        node.send(&undone).await.unwrap_err();
        assert_eq!(mail.next().await.payload(), b"undo");
        reaches(node, &undone, CallState::Compensated).await;

        assert_eq!(self.effects(fx).await, ["booked", "held", "paid"]);
        let found = node
            .admin()
            .calls(&CallFilter::new().tenant(self.0).label("booking", "b-1"))
            .await
            .unwrap()
            .calls;
        assert_eq!(found.iter().map(|call| call.id).collect::<Vec<_>>(), [id(&pay)]);
    }
}
