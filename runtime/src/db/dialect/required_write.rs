//! A write that COMMIT depends on, as a script that can go in the same round trip as that COMMIT.
//!
//! The statements of one script run in order, and stop at the first error. So COMMIT cannot overtake the write, as it could
//! in a pipeline, and is not reached if the write has matched no row.
//!
//! A script has no parameters, and a server may log its text. So the write's payload, which is users' data, goes ahead
//! as the parameter of a query that puts it in a variable. Its other values are ids and names. They are written in
//! hexadecimal or with escapes, so that nothing in them can be taken for SQL.

use std::fmt::Write;

use crate::base::Hex;
use crate::db::{Command, Database, Engine, Query, Sql, Value, query};

/// The database's error quotes this if the write has matched no row.
pub(in crate::db) const NO_ROW: &str = "onceward_matched_no_row";

/// A write with more than this many bytes is sent with parameters, since hexadecimal would double it.
const MAX_BYTES: usize = 8 * 1024;

/// The commands of a required write. Other scripts may go between them.
pub(in crate::db) struct ScriptedWrite {
    pub payload: Option<Command>,
    pub script: Command,
}

/// `None` if the write is too large for a script, or the engine has no round trips to save.
pub(in crate::db) fn script(database: &Database, write: &Query) -> Option<ScriptedWrite> {
    // A worker does not see the variable.
    #[cfg(feature = "citus")]
    if database.sql.is_distributed() {
        return None;
    }
    let engine = database.sql.engine;
    let room = MAX_BYTES.min(database.capabilities.packet_limit.map_or(usize::MAX, |limit| limit / 8));
    let (mut script, payload) = inline(engine, write);
    if !engine.is_remote() || script.len() + payload.map_or(0, <[u8]>::len) > room {
        return None;
    } else if engine == Engine::Mysql {
        // Only a stored program can raise an error on a condition. A setting that is given a bad value raises one too.
        script += "; SET SESSION lc_messages = IF(ROW_COUNT() > 0, 'en_US', 'onceward_matched_no_row')";
    }
    let payload = payload.map(|payload| Command::Payload(set_payload(&database.sql, payload).statement));
    Some(ScriptedWrite { payload, script: Command::Script(script.into()) })
}

/// The text of `write` with its values in it, and its one payload if it has any, which that text reads from a variable.
pub(in crate::db) fn inline(engine: Engine, write: &Query) -> (String, Option<&[u8]>) {
    let mut script = String::new();
    for (sql, value) in write.statement.pieces() {
        script += sql;
        _ = match (value, engine) {
            (None, _) => Ok(()),
            (Some(Value::Null(_)), _) => write!(script, "NULL"),
            (Some(Value::Int(number)), _) => write!(script, "({number})"),
            (Some(Value::Text(text)), _) => write!(script, "{}", text_literal(engine, text)),
            (Some(Value::Id(id)), Engine::Postgres) => write!(script, r"E'\\x{}'", Hex(id)),
            (Some(Value::Id(id)), _) => write!(script, "x'{}'", Hex(id)),
            // The setting is empty if the script has overtaken its payload, or the handler has ended the transaction.
            (Some(Value::Blob(_)), Engine::Postgres) => write!(
                script,
                "decode(coalesce(nullif(current_setting('onceward.payload', true), ''), concat('{NO_ROW}')::int::text), 'hex')"
            ),
            (Some(Value::Blob(_)), _) => write!(script, "UNHEX(@onceward_payload)"),
        };
    }
    let values = &write.statement.values;
    (script, values.iter().find_map(|it| if let Value::Blob(bytes) = it { Some(&**bytes) } else { None }))
}

/// Keeps `payload` in a variable until the transaction ends. It gives its first parameter back, as an echo.
pub(in crate::db) fn set_payload(sql: &Sql, payload: &[u8]) -> Query<i64> {
    query! { sql, {
        Postgres => "SELECT {echo} WHERE set_config('onceward.payload', {digits}, true) IS NOT NULL",
        Mysql | Sqlite => "SELECT CAST({echo} AS SIGNED), LENGTH(@onceward_payload := {digits})",
    }, echo = fastrand::i64(..), digits = Hex(payload).to_string() }
}

/// `text` as SQL, whatever the session's settings for quotes and backslashes.
pub(in crate::db) fn text_literal(engine: Engine, text: &str) -> String {
    let is_special = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
    let escape = |c: char| if is_special(c) { format!(r"\x{:02x}", u32::from(c)) } else { c.into() };
    match engine {
        Engine::Postgres => format!("E'{}'", text.chars().map(escape).collect::<String>()),
        Engine::Mysql | Engine::Sqlite => format!("_utf8mb4 x'{}'", Hex(text.as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn values_stay_values_and_the_payload_stays_out_of_the_text() {
        let id = "5c".repeat(16);
        for (engine, values) in [
            (Engine::Postgres, format!(r"a = E'\x27é', b = E'\\x{id}'")),
            (Engine::Mysql, format!("a = _utf8mb4 x'27c3a9', b = x'{id}'")),
        ] {
            let sql = Sql::of(engine, "");
            let write = query! { sql, "UPDATE t SET a = {text}, b = {id}, c = 1 -{number}, d = {payload}",
            text = "'é", id = [b'\\'; 16], number = -2_i64, payload = Bytes::from_static(b"\xab\xcd") };
            let (script, payload) = inline(engine, &write);
            assert!(script.contains(&format!("SET {values}, c = 1 -(-2), d = ")), "{script}");
            assert!(payload == Some(b"\xab\xcd") && !script.contains("abcd"), "{script}");
        }
    }
}
