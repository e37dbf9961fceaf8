//! The query that lists the outbox's calls, for operators and tests.

use super::statements::STRANDED;
use super::{CallId, Payloads, StoredCall};
use crate::sql::{Dialect, Query, Statement, Value};

/// Which calls to list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub states: States,
    /// These two match a name byte for byte, so an empty tenant is that of a single-tenant runtime.
    pub destination: Option<String>,
    pub tenant: Option<String>,
    pub after: CallId,
    pub limit: usize,
    pub payloads: Payloads,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum States {
    /// Pending calls, and the two kinds below.
    #[default]
    All,
    Dead,
    Stranded,
}

impl Listing {
    /// A name that no text column can hold is in none.
    #[cfg(feature = "recovery")]
    pub fn may_match(&self) -> bool {
        !self.destination.iter().chain(&self.tenant).any(|name| name.contains('\0'))
    }

    /// `schema` is empty, or a quoted name and a dot.
    pub(super) fn query(&self, dialect: &Dialect, schema: &str) -> Query {
        let mut conditions = vec![match self.states {
            States::All => format!("(state IN ('pending', 'dead') OR {STRANDED})"),
            States::Dead => "state = 'dead'".to_owned(),
            States::Stranded => STRANDED.to_owned(),
        }];
        let mut values = vec![("after", Value::blob(&self.after)), ("limit", Value::count(self.limit))];
        for (column, name) in [("destination", &self.destination), ("tenant", &self.tenant)] {
            if let Some(name) = name {
                conditions.push(format!("{} = ${column}", dialect.exact(column)));
                values.push((column, Value::text(name)));
            }
        }
        let sql = format!(
            "SELECT {} FROM {{schema}}onceward_outbox WHERE {} AND id > $after ORDER BY id LIMIT $limit",
            StoredCall::select_list(dialect, "", self.payloads),
            conditions.join(" AND "),
        );
        Statement::new(&sql.replace("{now}", dialect.now), schema, StoredCall::COLUMNS).with(&values)
    }
}
