//! Finding the outbox's calls, and changing one that is locked.

use bytes::Bytes;

use super::{InstalledTables, LabelSearch};
use crate::admin::OutboxAction;
use crate::base::DbResult;
use crate::db::query::{all_of, has_text};
use crate::db::{Query, Session, Sql, query, row};
use crate::format::{RecoveryId, Time};
use crate::outbox::sql::operator::{IS_DEAD, IS_LISTED, IS_STRANDED, is_undelivered};
use crate::outbox::sql::{CallId, Content, StoredCall};

/// Which of the outbox's calls to find.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub id: Option<CallId>,
    /// One of the conditions [`IS_DEAD`] and [`IS_STRANDED`].
    pub state: Option<&'static str>,
    pub is_due: bool,
    pub is_failing: bool,
    pub is_undelivered: bool,
    /// These match a name byte for byte, so an empty tenant is that of a single-tenant runtime.
    pub destination: Option<String>,
    pub method: Option<String>,
    pub tenant: Option<String>,
    pub error_code: Option<String>,
    pub labels: Vec<LabelSearch>,
    /// The moment that the search is of, if that is not now. It finds no later call, and none that a relay has since changed.
    pub as_of: Option<Time>,
    pub after: Option<CallId>,
    pub limit: usize,
}

impl Listing {
    pub const DEAD: Option<&str> = Some(IS_DEAD);
    pub const STRANDED: Option<&str> = Some(IS_STRANDED);

    /// Whether it may pass over most of the outbox. Dead letters have an index.
    fn needs_scan(&self, is_limited: bool) -> bool {
        let names = [&self.destination, &self.method, &self.tenant, &self.error_code];
        let is_filtered =
            is_limited || self.state.is_some() || self.is_due || self.is_failing || self.is_undelivered;
        self.state != Self::DEAD
            && (is_filtered || names.iter().any(|name| name.is_some()) || !self.labels.is_empty())
    }
}

row! {
    /// All that decides whether an operator may do something to a call in the outbox.
    pub(crate) struct OutgoingFacts {
        state: String,
        is_stranded: bool,
        is_leased: bool,
        /// Whether it is ordered behind another.
        is_behind: bool,
        /// Whether it was sent with a delay, which has not ended.
        is_delayed: bool,
        /// Whether the receiver may have run it, and have forgotten its key by the time that another attempt gets there.
        is_past_ttl: bool,
    }
}

impl InstalledTables {
    /// The condition that `listing` finds a call, when the time is `at`.
    pub fn lists(&self, listing: &Listing, at: Time) -> Query {
        let sql = self.sql();
        let has_text = |column, text: &Option<String>| text.as_ref().map(|text| has_text(sql, column, text));
        let conditions = [
            listing.id.map(|id| query! { sql, "id = {id}", id = id }),
            listing.state.map(Query::plain),
            listing.is_due.then(|| query! { sql, "due_at - {at} <= 0", at = at }),
            listing.is_failing.then(|| Query::plain("last_error <> ''")),
            listing.is_undelivered.then(|| is_undelivered(sql, &query! { sql, "{at}", at = at })),
            has_text("destination", &listing.destination),
            has_text("method", &listing.method),
            has_text("tenant", &listing.tenant),
            has_text("error_code", &listing.error_code),
            listing.as_of.map(
                |as_of| query! { sql, "created_at <= {as_of} AND changed_at <= {as_of}", as_of = as_of },
            ),
            Some(Query::plain(IS_LISTED)),
            Some(self.is_in_scope("tenant")),
        ];
        // If the sender's key has been used again, the label and the call must be on the same side of that.
        let labels = listing.labels.iter().map(|label| {
            Some(query! { sql,
                "sent_by IN (SELECT record_id FROM {schema}onceward_labels WHERE {label} AND {is_in_scope}) \
                 AND EXISTS (SELECT 1 FROM {schema}onceward_labels l LEFT JOIN {schema}onceward_records r ON r.id = l.record_id /*citus AND r.tenant = l.tenant*/ \
                    WHERE l.record_id = onceward_outbox.sent_by /*citus AND l.tenant = onceward_outbox.tenant*/ AND {label} AND (r.id IS NULL \
                    OR (l.labelled_at < r.created_at) = (onceward_outbox.created_at < r.created_at)))",
                label = self.is_label(label), is_in_scope = self.is_in_scope("tenant"),
            })
        });
        all_of(sql, conditions.into_iter().chain(labels))
    }

    /// A page of calls, oldest first.
    pub async fn list(&self, listing: &Listing, with_payloads: bool) -> DbResult<Vec<StoredCall>> {
        let at = match listing.as_of {
            Some(as_of) => as_of,
            None => self.now().await?,
        };
        let condition = self.lists(listing, at);
        if listing.needs_scan(self.tenant.is_some()) {
            return self.scan(&condition, listing.after, listing.limit, with_payloads).await;
        }
        let is_next = query! { self.sql(), "{condition} AND id > {after}", condition = condition, after = listing.after.unwrap_or_default() };
        self.outbox().list(&is_next, listing.limit, with_payloads).await
    }

    /// The calls that `listing` finds and that were sent `before` one, newest first, each with when it was sent. Within an order key that is
    /// the reverse of their order.
    pub async fn newest(
        &self,
        listing: &Listing,
        at: Time,
        before: Option<(Time, CallId)>,
    ) -> DbResult<Vec<(Time, CallId)>> {
        let (time, id) = before.unwrap_or((Time(i64::MAX), CallId::default()));
        let newest = query! { self.sql(),
            "SELECT created_at, id FROM {schema}onceward_outbox WHERE {lists} AND (created_at < {time} OR created_at = {time} AND id < {id}) \
             ORDER BY created_at DESC, id DESC LIMIT {limit}",
            lists = self.lists(listing, at), time = time, id = id, limit = listing.limit,
        };
        self.read("", newest).await
    }

    /// The condition that a call has this id. Unlike a listing, it finds a dormant compensation too.
    pub fn is_outgoing(&self, id: CallId) -> Query {
        query! { self.sql(), "id = {id} AND state <> 'done' AND {is_in_scope}", id = id, is_in_scope = self.is_in_scope("tenant") }
    }

    pub async fn find_outgoing(&self, id: CallId, with_payload: bool) -> DbResult<Option<StoredCall>> {
        Ok(self.outbox().list(&self.is_outgoing(id), 1, with_payload).await?.pop())
    }

    /// What the steps of a recovering call wrote and is still there: the compensations, newest first, and then the rest.
    pub async fn linked_to(&self, call: RecoveryId, with_payloads: bool) -> DbResult<Vec<StoredCall>> {
        let is_linked: Query = query! { self.sql(),
            "recovery_id = {call} AND state <> 'done' AND {is_in_scope}", call = call, is_in_scope = self.is_in_scope("tenant"),
        };
        let linked = query! { self.sql(),
            "SELECT {columns}, CASE WHEN {with_payloads} = 1 THEN payload END, {now} FROM {schema}onceward_outbox \
             WHERE {is_linked} ORDER BY undo_order DESC, id",
            columns = crate::outbox::sql::CallRow::COLUMNS, with_payloads = with_payloads, is_linked = is_linked,
        };
        Ok(self.read("", linked).await?.into_iter().map(|row| StoredCall::new(row, self.cipher())).collect())
    }

    /// Up to `limit` of what a keyed call has sent and is still there, compensations aside.
    pub async fn sent_by(
        &self,
        record_id: [u8; 32],
        created_at: Time,
        limit: usize,
    ) -> DbResult<Vec<StoredCall>> {
        if !self.has_outbox {
            return Ok(Vec::new());
        }
        let is_sent = query! { self.sql(),
            "sent_by = {record_id} AND created_at >= {created_at} AND undo_order = 0 AND state <> 'done' AND {is_in_scope}",
            record_id = record_id, created_at = created_at, is_in_scope = self.is_in_scope("tenant"),
        };
        self.scan(&is_sent, None, limit, false).await
    }

    /// The first `limit` calls `after` an id that meet `condition`, by one pass over the table.
    ///
    /// Following an index would fetch each row by itself, which takes many times as long if few match. So `substr` keeps the planner from
    /// the primary key. On MySQL the table is that index, and the one to avoid is on `state`. The pass reads no column that it does not test.
    async fn scan(
        &self,
        condition: &Query,
        after: Option<CallId>,
        limit: usize,
        with_payloads: bool,
    ) -> DbResult<Vec<StoredCall>> {
        let is_first = query! { self.sql(), {
            Postgres | Sqlite => "id IN (SELECT id FROM {schema}onceward_outbox WHERE {condition} AND substr(id, 1, 16) > {after} \
                ORDER BY substr(id, 1, 16) LIMIT {limit})",
            Mysql => "id IN (SELECT id FROM (SELECT id FROM {schema}onceward_outbox IGNORE INDEX (onceward_outbox_dead) \
                WHERE {condition} AND id > {after} ORDER BY id LIMIT {limit}) AS page)",
        }, condition = *condition, after = after.unwrap_or_default(), limit = limit };
        self.outbox().list(&is_first, limit, with_payloads).await
    }

    /// Counts the calls that meet `condition`, by their facts.
    pub async fn count_outgoing_by_facts(
        &self,
        condition: &Query,
        at: Time,
    ) -> DbResult<Vec<(OutgoingFacts, i64)>> {
        let count = query! { self.sql(),
            "SELECT {columns}, count(*) FROM ({facts}) AS facts GROUP BY {columns}",
            columns = OutgoingFacts::COLUMNS, facts = facts(self.sql(), condition, at),
        };
        self.read("", count).await
    }
}

fn facts(sql: &Sql, condition: &Query, at: Time) -> Query<OutgoingFacts> {
    query! { sql,
        "SELECT state, CASE WHEN {is_stranded} THEN {yes} END AS is_stranded, \
         CASE WHEN lease_owner IS NOT NULL AND lease_until > {at} THEN {yes} END AS is_leased, \
         CASE WHEN due_at IS NULL THEN {yes} END AS is_behind, CASE WHEN attempts = 0 AND due_at > {at} THEN {yes} END AS is_delayed, \
         CASE WHEN ttl_ms > 0 AND 10 * ({at} - first_effect_at) >= 9 * ttl_ms THEN {yes} END AS is_past_ttl \
         FROM {schema}onceward_outbox WHERE {condition}",
        is_stranded = Query::<()>::plain(IS_STRANDED), yes = true, at = at, condition = *condition,
    }
}

fn is_it(sql: &Sql, call: &Content) -> Query {
    query! { sql, "id = {id} AND tenant = {tenant}", id = call.id, tenant = call.tenant }
}

/// Locks a call, and gives its facts and the time.
pub(crate) async fn lock(session: &mut Session, call: &Content) -> DbResult<Option<(OutgoingFacts, Time)>> {
    let database = session.database().clone();
    let is_it = query! { database.sql, "{is_it} AND state <> 'done'", is_it = is_it(&database.sql, call) };
    let lock = query! { database.sql, "SELECT {now} FROM {schema}onceward_outbox WHERE {is_it} FOR UPDATE", is_it = is_it };
    let Some(now) = session.fetch(lock).await?.pop() else { return Ok(None) };
    Ok(session.fetch(facts(&database.sql, &is_it, now)).await?.pop().map(|facts| (facts, now)))
}

/// Does `action` to a call that is locked, and whose `facts` allow it.
pub(crate) fn change(sql: &Sql, call: &Content, action: OutboxAction, facts: &OutgoingFacts) -> Query {
    let is_it = is_it(sql, call);
    match action {
        OutboxAction::Retry { .. } if facts.state == "pending" => query! { sql,
            "UPDATE {schema}onceward_outbox SET due_at = {now} WHERE {is_it} AND lease_owner IS NULL AND due_at > {now}", is_it = is_it,
        },
        // After the override, the relay must not give the call up again for the same reason.
        OutboxAction::Retry { .. } if facts.is_past_ttl => query! { sql,
            "UPDATE {schema}onceward_outbox SET state = 'pending', due_at = {now}, eligible_at = {now}, \
             first_effect_at = first_effect_at * 0 + {now} WHERE {is_it}",
            is_it = is_it,
        },
        OutboxAction::Retry { .. } | OutboxAction::Release => query! { sql,
            "UPDATE {schema}onceward_outbox SET state = 'pending', due_at = {now}, eligible_at = {now} WHERE {is_it}", is_it = is_it,
        },
        OutboxAction::Discard => query! { sql,
            "UPDATE {schema}onceward_outbox SET state = 'done', payload = {empty}, lease_owner = NULL, due_at = NULL WHERE {is_it}",
            is_it = is_it, empty = Bytes::new(),
        },
    }
}
