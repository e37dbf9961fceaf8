//! What one operator may see and do.

/// What an [authorizer](crate::Console::router) grants to a request. It starts from the least: reading, with payloads hidden.
#[derive(Clone, Debug)]
#[must_use]
pub struct Access {
    pub(crate) operator: String,
    pub(crate) tenant: Option<String>,
    pub(crate) may_change: bool,
    pub(crate) may_see_payloads: bool,
    pub(crate) may_see_redacted: bool,
}

impl Access {
    /// `operator` is who the history says has made any change.
    pub fn read_only(operator: impl Into<String>) -> Self {
        Self {
            operator: operator.into(),
            tenant: None,
            may_change: false,
            may_see_payloads: false,
            may_see_redacted: false,
        }
    }

    /// Whether they may resume, cancel, compensate, forget, signal, retry, release, discard and remove.
    pub fn may_change(self, may_change: bool) -> Self {
        Self { may_change, ..self }
    }

    /// Whether they may see requests, replies and messages, and not only their sizes.
    pub fn may_see_payloads(self, may_see_payloads: bool) -> Self {
        Self { may_see_payloads, ..self }
    }

    /// Whether the payloads that they see include the fields that are marked `debug_redact`.
    pub fn may_see_redacted(self, may_see_redacted: bool) -> Self {
        Self { may_see_redacted, ..self }
    }

    /// Limits them to one tenant, as [`Admin::for_tenant`](onceward::admin::Admin::for_tenant) does.
    pub fn for_tenant(self, name: impl Into<String>) -> Self {
        Self { tenant: Some(name.into()), ..self }
    }
}
