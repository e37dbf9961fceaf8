//! Moving orders along: past a call that is delivered, and past one that someone has deleted with SQL.

use super::{CallId, SqlOutbox};
use crate::base::DbResult;
use crate::sql::{Connection, Fields, Session, Value};

/// A delivered call, with the id of its order.
pub(super) type Head = (CallId, [u8; 32]);

impl<C: Connection> SqlOutbox<C> {
    /// For each delivered call in `heads`, makes its successor due, or ends its order if it has none. Returns the
    /// destinations of those successors.
    ///
    /// The calls that it leaves in `heads` must stay in the table. A sender is appending to their order, and
    /// its call would be cut off behind one that is gone.
    pub(super) async fn advance_orders(
        &self,
        session: &mut Session<C>,
        heads: &mut Vec<Head>,
    ) -> DbResult<Vec<String>> {
        let statements = &self.statements;
        let mut due = Vec::new();
        for (lock, write) in [
            (&statements.lock_successors, &statements.promote_successors),
            (&statements.lock_finished_orders, &statements.delete_orders),
        ] {
            if heads.is_empty() {
                break;
            }
            let mut locked = Vec::new();
            for row in session.queue(lock.with(&ids_of(heads))).flush().await?.rows {
                let [Some(Value::Blob(head)), Some(Value::Blob(id)), rest @ ..] = &*row else { continue };
                heads.retain(|(other, _)| other[..] != *head);
                locked.push(id.clone());
                if let [Some(Value::Text(destination))] = rest {
                    due.push(destination.clone());
                }
            }
            if !locked.is_empty() {
                session.queue(write.with(&[("ids", Value::list(&locked))]));
            }
        }
        if !heads.is_empty() {
            // A head that nothing links to is not locked by a sender: its successor was deleted.
            let linked = session.queue(statements.find_linked.with(&ids_of(heads))).flush().await?.rows;
            let linked: Vec<CallId> = linked.into_iter().filter_map(|row| Fields::of(row).id()).collect();
            heads.retain(|(id, _)| linked.contains(id));
        }
        Ok(due)
    }

    /// Makes due the earliest call of each order that has lost its first. Returns the destinations of those calls.
    ///
    /// A call that is cut off within an order stays where it is, until those ahead of it have gone.
    pub(super) async fn promote_cut_off(&self, session: &mut Session<C>) -> DbResult<Vec<String>> {
        let statements = &self.statements;
        if session.queue(statements.any_cut_off.unbound()).flush().await?.rows.is_empty() {
            return Ok(Vec::new());
        }
        let heads = session.queue(statements.find_new_heads.unbound()).flush().await?.rows;
        let (ids, destinations): (Vec<CallId>, Vec<String>) = heads
            .into_iter()
            .map(Fields::of)
            .filter_map(|mut row| Some((row.id::<16>()?, row.text())))
            .unzip();
        if !ids.is_empty() {
            session.queue(statements.promote_successors.with(&[("ids", Value::list(&ids))]));
        }
        Ok(destinations)
    }
}

fn ids_of(heads: &[Head]) -> [(&'static str, Value); 2] {
    let (ids, orders): (Vec<_>, Vec<_>) = heads.iter().copied().unzip();
    [("ids", Value::list(&ids)), ("orders", Value::list(&orders))]
}
