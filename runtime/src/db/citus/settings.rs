//! Getting a transaction's settings to its worker. Without them a claim that must not wait would block, and a policy would hide every row.
//!
//! Citus passes a `SET LOCAL` on only while `citus.propagate_set_commands` is `local`. It then sends the whole message that the
//! statement came in, and the worker runs all of it. So our settings go in a message that holds nothing else, and switches propagation on
//! for its last statement alone. That message may never arrive, so the coordinator also gets the limits with BEGIN.

use std::time::Duration;

use super::{Citus, TenantType};
use crate::base::DbResult;
use crate::db::dialect::postgres::add_settings;
use crate::db::dialect::required_write::text_literal;
use crate::db::schema::row_security::TRIAL_TENANT;
use crate::db::{BatchOutput, Begin, CancelToken, Capabilities, Command, Database, Driver, Engine, Purpose};
use crate::exec::within;

const PROPAGATE_NOTHING: &str = "SET LOCAL citus.propagate_set_commands=none";

impl Citus {
    /// The command that follows a BEGIN.
    pub(in crate::db) fn settings_of(&self, begin: &Begin, database: &Database) -> Command {
        let mut settings = add_settings(String::new(), begin, &database.capabilities);
        if begin.background.is_some() && !begin.purpose.is_for_user() {
            // The default is longer than the work may take, so it would never learn that a worker is gone.
            settings += ";SET LOCAL citus.node_connection_timeout=2000";
        }
        if let Some(name) = &database.options.tenant_setting {
            settings += &self.set_tenant(name, &begin.tenant);
        }
        self.on_workers_too(&settings)
    }

    /// `SET` takes no parameter, so the tenant is in its text.
    pub(in crate::db) fn set_tenant(&self, setting: &str, tenant: &str) -> String {
        let is_trial = tenant == TRIAL_TENANT && self.tenant_type == TenantType::Bigint;
        let tenant = if is_trial { self.tenant_type.nobody() } else { tenant };
        format!(";SET LOCAL \"{setting}\"={}", text_literal(Engine::Postgres, tenant))
    }

    /// Each of `settings` is a semicolon and a `SET LOCAL`.
    pub fn on_workers_too(&self, settings: &str) -> Command {
        let script = format!(
            "{PROPAGATE_NOTHING}{settings};SET LOCAL citus.propagate_set_commands=local;SET LOCAL onceward.settings='sent';\
             SET LOCAL citus.propagate_set_commands={}",
            self.propagation
        );
        Command::Script(script.into())
    }
}

/// Keeps the script of a BEGIN from the workers. The `RESET` of its fence or a `SET LOCAL` would send it there, if the pool has
/// propagation on.
pub(in crate::db) fn keep_on_coordinator(begin: &mut String) {
    if let Some(first) = begin.find(";RESET").or_else(|| begin.find(";SET LOCAL")) {
        begin.insert_str(first, &format!(";{PROPAGATE_NOTHING}"));
    }
}

/// The same as [`Driver::run_batch`], but that settings for the workers share their message with no other command.
pub(in crate::db) async fn run_batch(
    connection: &mut dyn Driver,
    commands: Vec<Command>,
    capabilities: &Capabilities,
    token: &CancelToken,
) -> DbResult<BatchOutput> {
    if !capabilities.is_distributed {
        return connection.run_batch(commands, capabilities, token).await;
    }
    let goes_alone =
        |command: &Command| matches!(command, Command::Script(sql) if sql.starts_with(PROPAGATE_NOTHING));
    let parts: Vec<_> =
        commands.chunk_by(|a, b| !goes_alone(a) && !goes_alone(b)).map(<[_]>::to_vec).collect();
    // The coordinator does not report a statement's time-out until its workers have heard of it, which a silent one never does.
    let limit = match commands.first() {
        Some(Command::Begin(begin)) if begin.purpose == Purpose::Poll => begin.statement_limit(),
        _ => None,
    };
    let mut whole = BatchOutput::default();
    for part in parts {
        let has_query = |gives_rows: bool| {
            part.iter().any(|command| {
                matches!(command, Command::Query(query) | Command::MustMatch(query) if query.columns.is_empty() != gives_rows)
            })
        };
        let (writes, reads) = (has_query(false), has_query(true));
        let output =
            within(limit.unwrap_or(Duration::MAX), connection.run_batch(part, capabilities, token)).await?;
        if writes {
            whole.count = output.count;
        }
        if reads {
            whole.rows = output.rows;
        }
    }
    Ok(whole)
}
