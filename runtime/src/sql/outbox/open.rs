//! Creating or checking the outbox's tables, when a service first asks for its outbox.

use std::time::Duration;

use tokio::sync::Semaphore;

use super::{Content, SqlOutbox, Statements};
use crate::base::{DbErrorKind, DbResult};
use crate::sql::schema::{Schema, Tables};
use crate::sql::{Begin, Command, Connection, Purpose, SetupError, SqlStore, Value};

const TABLES: Tables = Tables {
    name: "the outbox's tables",
    scripts: "onceward::migrations::outbox",
    version_table: "onceward_outbox_schema",
    oldest_reader: "oldest_reader",
    others: ["onceward_outbox", "onceward_outbox_orders"],
};

impl<C: Connection> SqlOutbox<C> {
    pub async fn open(SqlStore { database, options, .. }: &SqlStore<C>) -> Result<Self, SetupError> {
        let schema = Schema::new(database, options.schema.as_deref());
        schema.bring_up_to_date(&TABLES, C::DIALECT.outbox.migrations, options.migrate).await?;
        let outbox = Self {
            database: database.clone(),
            statements: Statements::new(C::DIALECT, &schema.prefix),
            connections: Semaphore::new(Self::share_of_pool(database)),
        };
        let [calls, orders] = TABLES.others;
        let has_row_security =
            schema.has_row_security(calls).await? || schema.has_row_security(orders).await?;
        if has_row_security && !database.limited(outbox.can_relay_for_a_tenant()).await? {
            let policy = |table| {
                let prefix = &schema.prefix;
                format!(
                    "`CREATE POLICY onceward_relay ON {prefix}{table} USING (current_setting('onceward.relay', true) = 'on')`"
                )
            };
            return Err(SetupError::Hidden(format!(
                "row-level security hides tenants' calls from the outbox's relay. Let it through with {} and {}",
                policy(calls),
                policy(orders)
            )));
        }
        Ok(outbox)
    }

    /// A relay that may see no rows delivers none and meets no error. So this inserts a tenant's call,
    /// looks whether the relay can change and delete it, and rolls back.
    async fn can_relay_for_a_tenant(&self) -> DbResult<bool> {
        let id = uuid::Uuid::new_v4();
        let tenant = "00000000-0000-0000-0000-000000000000".to_owned();
        let call = Content { id: id.into_bytes(), tenant, order_key: id.to_string(), ..Content::default() };
        let mut session = self.database.session(Begin::own(Purpose::Relay, &call.tenant)).await?;
        for insert in self.inserts(&call, Duration::ZERO) {
            session.queue(insert);
        }
        session.set_tenant("");
        let Statements { touch: [touch_call, touch_order], delete, delete_orders, .. } = &self.statements;
        let (id, order_id) = (Value::blob(&call.id), Value::blob(&call.order_id().unwrap_or_default()));
        for (statement, id) in
            [(touch_call, &id), (delete, &id), (touch_order, &order_id), (delete_orders, &order_id)]
        {
            session.queue(Command::MustMatch(statement.bind(|_| id.clone())));
        }
        let tried = session.flush().await;
        session.roll_back_or_close().await;
        match tried {
            Err(error) if error.kind == DbErrorKind::Unavailable => Err(error),
            tried => {
                Ok(tried.inspect_err(|error| tracing::debug!(%error, "the trial delivery failed")).is_ok())
            }
        }
    }
}
