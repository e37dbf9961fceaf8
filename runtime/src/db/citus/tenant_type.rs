//! The type of our `tenant` columns. It is that of the user's own, or Citus could not keep the two on one shard.

use std::fmt;

use uuid::Uuid;

use crate::db::schema::row_security::TRIAL_TENANT;
use crate::db::{Value, query::Parameter};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TenantType {
    #[default]
    Text,
    Uuid,
    Bigint,
}

impl TenantType {
    pub(super) fn parse(name: &str) -> Option<Self> {
        [Self::Text, Self::Uuid, Self::Bigint].into_iter().find(|known| known.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Uuid => "uuid",
            Self::Bigint => "bigint",
        }
    }

    /// Whether `tenant` is written just as the database gives it back. A record's id is a hash of its tenant's name, so recovery could
    /// not find the record of a call from `007`.
    pub fn admits(self, tenant: &str) -> bool {
        match self {
            Self::Text => true,
            Self::Uuid => Uuid::try_parse(tenant).is_ok_and(|id| id.to_string() == tenant),
            Self::Bigint => tenant.parse::<i64>().is_ok_and(|number| number.to_string() == tenant),
        }
    }

    /// The tenant of a row that is nobody's, such as a trial's.
    pub(super) fn nobody(self) -> &'static str {
        match self {
            Self::Text => "",
            Self::Uuid => TRIAL_TENANT,
            Self::Bigint => "-9223372036854775808",
        }
    }

    /// Writes a parameter that is a tenant's name. One that it does not [admit](Self::admits) fails the statement, and so cannot be
    /// taken for another.
    pub(in crate::db) fn write(
        self,
        tenant: &dyn Parameter,
        text: &mut fmt::Formatter<'_>,
        values: &mut Vec<Value>,
    ) -> fmt::Result {
        tenant.write(text, values)?;
        let Some(Value::Text(name)) = values.last_mut().filter(|_| self != Self::Text) else { return Ok(()) };
        if ["", TRIAL_TENANT].contains(&name.as_str()) {
            self.nobody().clone_into(name);
        } else if !self.admits(name) {
            name.insert_str(0, "a tenant in its standard form, not ");
        }
        write!(text, "::{}", self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_has_one_spelling() {
        let id = "67e55044-10b1-426f-9247-bb680e5fe0c8";
        assert!(
            TenantType::Uuid.admits(id) && ["0", "7", "-7"].iter().all(|it| TenantType::Bigint.admits(it))
        );
        for other in [id.to_uppercase(), id.replace('-', ""), format!("{{{id}}}"), format!(" {id}")] {
            assert!(!TenantType::Uuid.admits(&other), "{other}");
        }
        for other in ["007", "+7", "-0", " 7", "7.0", "9223372036854775808", ""] {
            assert!(!TenantType::Bigint.admits(other), "{other}");
        }
    }
}
