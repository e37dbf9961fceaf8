//! Running our writes with the pool's own rights, in a PostgreSQL transaction where a handler may have given them up.
//!
//! With row-level security it is usual for a handler to run `SET LOCAL ROLE`, to a role that has no rights to our tables.
//! So we take the pool's role for our write, and then give the handler's back: its later statements and its deferred
//! triggers must not run with more rights than it chose.
//!
//! That takes two more statements. They are sent only where they are cheap, or where there is a reason to expect the need.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::dialect::required_write::text_literal;
use super::{Command, Engine};

pub(crate) struct OwnRole {
    name: String,
    tenant_setting: Option<String>,
    /// Whether handlers may be changing the role: start-up found one that they could take, or a write of ours was denied.
    is_at_risk: AtomicBool,
}

impl OwnRole {
    pub fn new(name: String, tenant_setting: Option<String>) -> Self {
        Self { name, tenant_setting, is_at_risk: false.into() }
    }

    pub fn is_at_risk(&self) -> bool {
        self.is_at_risk.load(Relaxed)
    }

    /// Has later writes take the role.
    pub fn note_risk(&self) {
        self.is_at_risk.store(true, Relaxed);
    }

    /// The commands that go before and after a write of ours. With a `tenant`, the write also gets that tenant back in the
    /// setting that the policies read.
    pub fn switch(&self, tenant: Option<&str>) -> (Command, Command) {
        let role = ("role", "onceward.lent_role", &*self.name);
        let tenant = self
            .tenant_setting
            .as_deref()
            .zip(tenant)
            .map(|(name, ours)| (name, "onceward.lent_tenant", ours));
        let (mut enter, mut leave) = (Vec::new(), Vec::new());
        for (name, saved, ours) in [role].into_iter().chain(tenant) {
            enter.push(format!("set_config('{saved}', current_setting('{name}', true), true)"));
            // The role is set for the session, which undoes a handler's `SET ROLE` before the pool gets the connection back.
            enter.push(format!(
                "set_config('{name}', {}, {})",
                text_literal(Engine::Postgres, ours),
                name != "role"
            ));
            leave.push(format!("set_config('{name}', current_setting('{saved}'), true)"));
        }
        let select = |calls: Vec<String>| Command::Script(format!("SELECT {}", calls.join(", ")).into());
        (select(enter), select(leave))
    }
}
