//! The tenant and trace context of the call that code is running in, which what it sends inherits.

use std::sync::Arc;

tokio::task_local! {
    static CURRENT: Origin;
}

#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub tenant: Option<Arc<str>>,
    pub trace: Option<Trace>,
}

impl Origin {
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The current trace context, with another tenant.
    pub fn of_tenant(tenant: Arc<str>) -> Self {
        Self { tenant: Some(tenant), ..Self::current() }
    }

    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    #[cfg(feature = "_blocking")]
    pub fn sync_scope<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}

/// A W3C trace context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    pub parent: String,
    pub state: String,
}

impl Trace {
    /// The length of `tracestate` that every system is asked to pass on.
    const MAX_STATE: usize = 512;

    /// As W3C asks, a malformed `traceparent` is dropped with its state, and a state that is too long by itself.
    pub fn parse(parent: &str, state: &str) -> Option<Self> {
        let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let is_parent = parent.split('-').map(str::len).eq([2, 32, 16, 2]) && parent.split('-').all(is_hex);
        let is_state =
            state.len() <= Self::MAX_STATE && state.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        is_parent.then(|| Self {
            parent: parent.to_owned(),
            state: if is_state { state.trim() } else { "" }.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_context_is_kept() {
        let parent = format!("00-{}-{}-01", "a1".repeat(16), "b2".repeat(8));
        assert_eq!(Trace::parse(&parent, "a=1,b=2").unwrap().state, "a=1,b=2");
        for state in ["a=1\r\nx: y", "é", &"a".repeat(513)] {
            assert_eq!(Trace::parse(&parent, state).unwrap().state, "");
        }
        for parent in ["", "Bearer secret", &parent[1..], &parent.to_uppercase(), &format!("{parent}-00")] {
            assert_eq!(Trace::parse(parent, "a=1"), None, "{parent}");
        }
    }
}
