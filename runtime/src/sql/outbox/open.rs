//! Creating or checking the outbox's tables, when a service first asks for its outbox.

use std::time::Duration;

use super::{Content, Statements};
use crate::sql::schema::{TRIAL_TENANT, Tables};
use crate::sql::{Connection, Purpose, SetupError, SqlStore, Value};

const CALLS: &str = "onceward_outbox";
const ORDERS: &str = "onceward_outbox_orders";

pub(in crate::sql) const TABLES: Tables = Tables {
    name: "the outbox's tables",
    scripts: "onceward::migrations::outbox",
    version_table: "onceward_outbox_schema",
    oldest_reader: "oldest_reader",
    others: &[CALLS, ORDERS],
};

impl<C: Connection> SqlStore<C> {
    /// Creates the outbox's tables if the options ask for that, and checks that a relay can use them.
    pub async fn open_outbox(&self) -> Result<(), SetupError> {
        self.check_outbox(self.options.migrate).await
    }

    pub(in crate::sql) async fn check_outbox(&self, may_migrate: bool) -> Result<(), SetupError> {
        let schema = self.schema();
        schema.bring_up_to_date(&TABLES, C::DIALECT.outbox.migrations, may_migrate).await?;
        if !schema.has_row_security(CALLS).await? && !schema.has_row_security(ORDERS).await? {
            return Ok(());
        }
        let (id, tenant) = (uuid::Uuid::new_v4(), TRIAL_TENANT.to_owned());
        let call = Content { id: id.into_bytes(), tenant, order_key: id.to_string(), ..Content::default() };
        let Statements { touch: [touch_call, touch_order], delete, delete_orders, .. } =
            &self.outbox.statements;
        let (id, order_id) = (Value::blob(&call.id), Value::blob(&call.order_id().unwrap_or_default()));
        let writes = [(touch_call, &id), (delete, &id), (touch_order, &order_id), (delete_orders, &order_id)]
            .map(|(statement, id)| statement.bind(|_| id.clone()));
        if schema
            .reaches_tenants(Purpose::Relay, self.outbox.inserts(&call, Duration::ZERO), writes.into())
            .await?
        {
            return Ok(());
        }
        Err(SetupError::Hidden(format!(
            "row-level security hides tenants' calls from the outbox's relay. Let it through with {} and {}",
            schema.policy("relay", CALLS),
            schema.policy("relay", ORDERS)
        )))
    }
}
