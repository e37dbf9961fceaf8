//! An erasure's statements: [finding](find) the calls, a batch at a time, and blanking each batch in one transaction.
//!
//! A key that was forgotten or has expired may be used again, for someone else. Labels and history from before a record was created
//! are then an *earlier* call's, and each side is erased only if it is the one that was found.

mod find;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use tonic::Code;

pub(crate) use self::find::{Batch, Source};
use super::InstalledTables;
use crate::base::{DbResult, Reason, telemetry::code_name};
use crate::db::query::{Columns, Literal};
use crate::db::{Begin, Command, Purpose, Query, Session, query, row};
use crate::format::cipher::layout::{HEADER_BYTES, code_of_outcome};
use crate::format::{RecordState, RecoveryId, Time, erased};
use crate::store::{Erased, Owner};

type Id = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Erase,
    /// Only counts what there is to erase.
    Count,
}

row! {
    struct Found {
        id: Id,
        state: String,
        created_at: Time,
        lease_until: Time,
        keep_until: Time,
        recovery_id: Option<RecoveryId>,
        error_code: String,
        fingerprint_head: Bytes,
        outcome_head: Option<Bytes>,
    }
}

/// What a record's state and outcome become.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Remains {
    /// It has no outcome, and no retry can run it.
    Nothing,
    Outcome(Option<Code>),
    /// Its last attempt failed with this code and had no effect. A late retry would run it and store its data anew, so it is ended.
    LastError(Code),
}

impl Found {
    /// `None` for a call that is to be left whole.
    fn remains(&self, now: Time) -> Option<Remains> {
        use RecordState::{Compensated, Completed, Failed, Spent};

        let state = RecordState::parse(&self.state, self.lease_until);
        let is_over = self.keep_until <= now || matches!(state, Completed | Compensated | Failed | Spent);
        (is_over && self.recovery_id.is_none()).then(|| match &self.outcome_head {
            Some(head) => Remains::Outcome(code_of_outcome(head)),
            None if state == Failed => Remains::LastError(code_named(&self.error_code)),
            None => Remains::Nothing,
        })
    }
}

fn code_named(name: &str) -> Code {
    let of_grpc = (1..=16).map(Code::from).find(|code| code_name(*code) == name);
    of_grpc.or(Reason::parse(name).map(|reason| reason.defaults().0)).unwrap_or(Code::Unknown)
}

impl InstalledTables {
    /// A call's labels go in the transaction that blanks it. So however a run ends, another finds all that is left.
    pub async fn erase_batch(&self, batch: &Batch, mode: Mode) -> DbResult<Erased> {
        let (ids, tenant) = (batch.calls.iter().map(|call| call.id).collect::<Vec<_>>(), &*batch.tenant);
        let (mut report, keep_labels) =
            if batch.is_by_label { self.count_pending_of(&ids).await? } else { Default::default() };
        let now = self.now().await?;
        let (records, session) = self.read_records(tenant, &ids, mode).await?;

        let (mut current, mut earlier, mut blank) = (Vec::new(), Vec::new(), HashMap::<_, Vec<_>>::new());
        for call in &batch.calls {
            let Some(record) = records.get(&call.id) else {
                current.push(call.id);
                continue;
            };
            earlier.extend((call.from < record.created_at).then_some(call.id));
            match record.remains(now) {
                _ if call.until < record.created_at => {}
                None => report.unfinished += 1,
                Some(_) if record.fingerprint_head == erased::FINGERPRINT => current.push(call.id),
                Some(remains) => {
                    report.calls += 1;
                    current.push(call.id);
                    blank.entry(remains).or_default().push(call.id);
                }
            }
        }
        let Some(mut session) = session else { return Ok(report) };
        for (remains, ids) in &blank {
            session.queue_all(self.blank_records(tenant, ids, *remains).into_iter().map(Command::from));
        }
        for (ids, is_earlier) in [(current, false), (earlier, true)] {
            self.erase_annotations(&mut session, &ids, &keep_labels, is_earlier, now).await?;
        }
        session.flush().await?;
        session.commit().await.map(|_| report)
    }

    /// To erase, it locks them, and gives the transaction too.
    async fn read_records(
        &self,
        tenant: &str,
        ids: &[Id],
        mode: Mode,
    ) -> DbResult<(HashMap<Id, Found>, Option<Session>)> {
        let read: Query<Found> = query! { self.sql(),
            "SELECT id, state, created_at, lease_until, keep_until, recovery_id, error_code, substr(fingerprint, 1, 2), \
             substr(outcome, 1, {header}) FROM {records} WHERE id IN ({ids}) AND tenant = {tenant} ORDER BY id",
            records = self.by_index("onceward_records", "PRIMARY"),
            header = Literal(HEADER_BYTES), ids = ids, tenant = tenant,
        };
        let by_id = |records: Vec<Found>| records.into_iter().map(|record| (record.id, record)).collect();
        if mode == Mode::Count {
            return Ok((by_id(self.read(tenant, read).await?), None));
        }
        let mut session = self.begin(tenant).await?;
        let records = session.fetch(query! { self.sql(), "{read} FOR UPDATE", read = read }).await?;
        Ok((by_id(records), Some(session)))
    }

    /// It replaces the owner. An attempt that never heard its outcome confirmed could otherwise write that again.
    fn blank_records(&self, tenant: &str, ids: &[Id], remains: Remains) -> Vec<Query> {
        let (outcome, ends) = match remains {
            Remains::Nothing => (None, false),
            Remains::Outcome(code) => (Some(erased::outcome(code)), false),
            Remains::LastError(code) => (Some(erased::outcome(Some(code))), true),
        };
        let records = query! { self.sql(),
            "UPDATE {records} SET fingerprint = {fingerprint}, outcome = {outcome}, last_error = NULL, lease_owner = {owner}, \
             state = CASE WHEN {ends} = 1 THEN 'completed' ELSE state END WHERE id IN ({ids}) AND tenant = {tenant}",
            records = self.by_index("onceward_records", "PRIMARY"),
            fingerprint = erased::FINGERPRINT, outcome = outcome, owner = Owner::random(), ends = ends, ids = ids, tenant = tenant,
        };
        // The markers of an intent and of a wait are no longer than two bytes.
        let steps = query! { self.sql(),
            "UPDATE {steps} SET result = {result} WHERE record_id IN ({ids}) AND tenant = {tenant} AND length(result) > 2",
            steps = self.by_index("onceward_steps", "PRIMARY"), result = erased::STEP_RESULT, ids = ids, tenant = tenant,
        };
        let operations = query! { self.sql(),
            "UPDATE {operations} SET owner = NULL, progress = NULL WHERE record_id IN ({ids}) AND tenant = {tenant}",
            operations = self.by_index("onceward_operations", "record_id"),
            ids = ids, tenant = tenant,
        };
        [records, steps].into_iter().chain(self.has_recovery.then_some(operations)).collect()
    }

    /// Blanks the history and deletes the labels, either of the calls that have the records with these ids or of earlier ones.
    async fn erase_annotations(
        &self,
        session: &mut Session,
        ids: &[Id],
        keep_labels: &HashSet<Id>,
        is_earlier: bool,
        now: Time,
    ) -> DbResult<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let is_theirs = |table, id, time, ids: &[Id]| -> Query {
            query! { self.sql(),
                "{id} IN ({ids}) AND {time} <= {at} AND (SELECT count(*) FROM {schema}onceward_records r \
                 WHERE r.id = {table}.{id} /*citus AND r.tenant = {table}.tenant*/ AND r.created_at > {table}.{time}) = {is_earlier}",
                table = Columns(table), id = Columns(id), time = Columns(time), ids = ids, at = now, is_earlier = is_earlier,
            }
        };
        let blank = |index, condition: Query| -> Query {
            query! { self.sql(),
                "UPDATE {history} SET detail = '', reason = '', title = '(erased)' \
                 WHERE {condition} AND kind <> 'erase' AND title <> '(erased)'",
                history = self.by_index("onceward_history", index), condition = condition,
            }
        };
        // An action on a call in the outbox has two entries with one id, and only the sender's can be found from here.
        let history = is_theirs("onceward_history", "subject_id", "happened_at", ids);
        let copies: Query<[u8; 16]> = query! { self.sql(),
            "SELECT id FROM {schema}onceward_history WHERE {history} AND kind IN ('retry', 'release', 'discard')", history = history,
        };
        for ids in session.fetch(copies).await?.chunks(find::BATCH) {
            session.queue(blank(
                "onceward_history_actions",
                query! { self.sql(), "is_action = 1 AND id IN ({ids})", ids = ids },
            ));
        }
        session.queue(blank("PRIMARY", history));
        let ids: Vec<Id> = ids.iter().copied().filter(|id| !keep_labels.contains(id)).collect();
        if !ids.is_empty() {
            let labels = is_theirs("onceward_labels", "record_id", "labelled_at", &ids);
            let delete: Query = query! { self.sql(), {
                Postgres | Sqlite => "DELETE FROM {schema}onceward_labels WHERE {labels}",
                Mysql => "DELETE onceward_labels FROM onceward_labels FORCE INDEX (PRIMARY) WHERE {labels}",
            }, labels = labels };
            session.queue(delete);
        }
        Ok(())
    }

    /// A table for a statement that locks rows. On MySQL a scan would wait for those of calls that are running, so it names the index.
    fn by_index(&self, table: &'static str, index: &'static str) -> Query {
        query! { self.sql(), {
            Postgres | Sqlite => "{schema}{table}",
            Mysql => "{table} FORCE INDEX ({index})",
        }, table = Columns(table), index = Columns(index) }
    }

    /// Counts what these calls have in the outbox or in unread signals, and gives the calls that have any. Those keep their labels, by
    /// which a later run must find that it is still there.
    async fn count_pending_of(&self, ids: &[Id]) -> DbResult<(Erased, HashSet<Id>)> {
        let (mut report, mut calls) = (Erased::default(), HashSet::new());
        if self.has_outbox {
            let undelivered: Query<(Id, i64)> = query! { self.sql(),
                "SELECT sent_by, count(*) FROM {schema}onceward_outbox WHERE sent_by IN ({ids}) AND state <> 'done' GROUP BY sent_by", ids = ids,
            };
            for (sender, count) in self.read("", undelivered).await? {
                report.undelivered += count.unsigned_abs();
                calls.insert(sender);
            }
        }
        if self.has_recovery {
            let unread: Query<(Option<Id>, Option<Id>, i64)> = query! { self.sql(),
                "SELECT sent_by, waited_by, count(*) FROM {schema}onceward_events e \
                 WHERE (sent_by IN ({ids}) OR waited_by IN ({ids})) AND {is_unread} GROUP BY sent_by, waited_by",
                ids = ids, is_unread = self.is_unread(),
            };
            for (sender, waiter, count) in self.read("", unread).await? {
                report.unread += count.unsigned_abs();
                calls.extend(sender.into_iter().chain(waiter));
            }
        }
        Ok((report, calls))
    }

    /// Counts all that the operator's one tenant has in the outbox, and its unread signals.
    pub async fn count_pending_in_scope(&self) -> DbResult<Erased> {
        let count = async |is_there: bool, table, condition: Query| {
            let count: Query<i64> = query! { self.sql(),
                "SELECT count(*) FROM {schema}{table} e WHERE {condition} AND {is_in_scope}",
                table = Columns(table), condition = condition, is_in_scope = self.is_in_scope("tenant"),
            };
            DbResult::Ok(if is_there {
                self.read("", count).await?.pop().unwrap_or(0).unsigned_abs()
            } else {
                0
            })
        };
        let undelivered = count(self.has_outbox, "onceward_outbox", Query::plain("state <> 'done'")).await?;
        let unread = count(self.has_recovery, "onceward_events", self.is_unread()).await?;
        Ok(Erased { undelivered, unread, ..Erased::default() })
    }

    /// The condition that the event `e` holds a signal which has not expired.
    fn is_unread(&self) -> Query {
        query! { self.sql(),
            "e.state = 'signalled' AND (e.keep_until > {now} \
             OR EXISTS (SELECT 1 FROM {schema}onceward_recovery v WHERE v.id = e.waiter AND v.wait_id = e.id /*citus AND v.tenant = e.tenant*/))"
        }
    }

    /// Removes what nobody can see or use any more, whoever's it is: expired signals, and the errors of calls that have left the
    /// outbox and still hold a place in their order.
    pub async fn erase_leftovers(&self) -> DbResult<()> {
        let (database, is_in_scope) = (&self.records.database, self.is_in_scope("tenant"));
        #[cfg(feature = "recovery")]
        if self.has_recovery {
            crate::reserve::recovery::sql::events::sweep_where(database, &is_in_scope).await?;
        }
        let errors = query! { self.sql(),
            "UPDATE {schema}onceward_outbox SET last_error = NULL WHERE state = 'done' AND last_error IS NOT NULL AND {is_in_scope}",
            is_in_scope = is_in_scope,
        };
        if self.has_outbox {
            crate::db::retry_conflicts(|| {
                database.execute(Begin::own(Purpose::AdminWrite, ""), errors.clone())
            })
            .await?;
        }
        Ok(())
    }
}
