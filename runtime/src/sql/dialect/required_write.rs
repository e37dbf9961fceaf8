//! A write that COMMIT depends on, as a script that can go in the same round trip as that COMMIT.
//!
//! The statements of one script run in order, and stop at the first error. So COMMIT cannot overtake the write, as it could
//! in a pipeline, and is not reached if the write has matched no row.
//!
//! A script has no parameters, and a server may log its text. So the write's `$payload`, which is users' data, goes ahead
//! as the parameter of a query that puts it in a variable. Its other values are ids and names. They are written in
//! hexadecimal, so that nothing in them can be taken for SQL.

use std::fmt::Write;

use crate::base::Hex;
use crate::sql::{Capabilities, Column, Command, Query, Statement, Value};

/// The database's error quotes this if the write has matched no row.
pub(in crate::sql) const NO_ROW: &str = "onceward_matched_no_row";

/// A write with more than this many bytes is sent with parameters, since hexadecimal would double it.
const MAX_BYTES: usize = 8 * 1024;

/// Each pair is the SQL that goes before and after something.
pub(in crate::sql) struct RequiredWriteSql {
    /// Around the digits of a blob, and of a text.
    pub(super) blob: [&'static str; 2],
    pub(super) text: [&'static str; 2],
    /// Around the write, for it to fail with [`NO_ROW`] unless it matches one.
    pub(super) or_fail: [&'static str; 2],
    /// Keeps the hexadecimal `$digits` until the transaction ends, and gives `$echo` back.
    pub(super) set_payload: &'static str,
    /// The blob that those digits spell.
    pub(super) payload: &'static str,
}

/// The two commands of a required write. Other scripts may go between them.
pub(in crate::sql) struct ScriptedWrite {
    pub payload: Command,
    pub script: Command,
}

impl RequiredWriteSql {
    /// `None` if the write is too large for a script. One that `fails_by_itself` with [`NO_ROW`] needs no help to do so.
    pub fn script(
        &self,
        write: &Query,
        fails_by_itself: bool,
        capabilities: &Capabilities,
    ) -> Option<ScriptedWrite> {
        let [before, after] = if fails_by_itself { [""; 2] } else { self.or_fail };
        let mut script = before.to_owned();
        let mut room = MAX_BYTES.min(capabilities.packet_limit.map_or(usize::MAX, |limit| limit / 8));
        let mut payload = &[][..];
        for ((sql, values), name) in write.pieces().zip(write.names()) {
            script += sql;
            room = room.checked_sub(sql.len())?;
            let ([before, after], bytes) = match values {
                [] => continue,
                [Value::Int(number)] => {
                    _ = write!(script, "({number})");
                    continue;
                }
                [Value::Blob(bytes)] => (self.blob, &**bytes),
                [Value::Text(text)] => (self.text, text.as_bytes()),
                _ => unreachable!("a required write has no list and no NULL"),
            };
            room = room.checked_sub(bytes.len())?;
            if name == Some("payload") {
                payload = bytes;
                script += self.payload;
            } else {
                _ = write!(script, "{before}{}{after}", Hex(bytes));
            }
        }
        let script = Command::Script((script + after).into());
        Some(ScriptedWrite { payload: Command::Payload(self.set_payload(payload)), script })
    }

    pub fn set_payload(&self, payload: &[u8]) -> Query {
        let values =
            [("digits", Value::Text(Hex(payload).to_string())), ("echo", Value::Int(fastrand::i64(..)))];
        Statement::new(self.set_payload, "", &[Column::Int]).with(&values)
    }

    /// `text` as SQL.
    pub fn literal(&self, text: &str) -> String {
        let [before, after] = self.text;
        format!("{before}{}{after}", Hex(text.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::dialect::{mysql, postgres};

    #[test]
    fn values_stay_values_and_the_payload_stays_out_of_the_text() {
        let statement =
            Statement::new("UPDATE t SET a = $text, b = $blob, c = 1 -$number, d = $payload", "", &[]);
        let write = |payload: &[u8]| {
            statement.with(&[
                ("text", Value::text("'é")),
                ("blob", Value::blob(b"\0\\")),
                ("number", Value::Int(-2)),
                ("payload", Value::blob(payload)),
            ])
        };
        for (dialect, values) in [
            (
                postgres::DIALECT,
                "a = convert_from(decode('27c3a9', 'hex'), 'UTF8'), b = decode('005c', 'hex')",
            ),
            (mysql::DIALECT, "a = _utf8mb4 x'27c3a9', b = x'005c'"),
        ] {
            let sql = dialect.required_write.unwrap();
            let scripted = sql.script(&write(b"\xab\xcd"), false, &Capabilities::default());
            let Some(ScriptedWrite { payload: Command::Payload(payload), script: Command::Script(script) }) =
                scripted
            else {
                panic!("a small write should be a script");
            };
            assert!(script.contains(&format!("SET {values}, c = 1 -(-2), d = {}", sql.payload)), "{script}");
            assert!(script.contains(NO_ROW) && !script.contains("abcd"), "{script}");
            assert_eq!(payload.value("digits"), Some(&Value::text("abcd")));

            assert!(sql.script(&write(&[0; MAX_BYTES]), false, &Capabilities::default()).is_none());
            let small_packets = Capabilities { packet_limit: Some(1024), ..Capabilities::default() };
            assert!(sql.script(&write(&[0; 128]), false, &small_packets).is_none());
        }
    }
}
