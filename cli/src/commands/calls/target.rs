//! The arguments that name one call.

use std::ffi::OsString;

use clap::ArgGroup;
use onceward::admin::CallId;
use onceward_console::views::calls::method_name;

use crate::key::Key;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("call").args(["id", "method", "once"]).required(true),
    group = ArgGroup::new("any_key").args(["key", "escaped_key"]),
)]
pub struct Target {
    /// The call's id, from `calls list` or the `record_id` of its span
    #[arg(conflicts_with_all = ["any_key", "tenant"])]
    id: Option<CallId>,
    /// In place of an id: the method's full name, such as `shop.v1.Shop.PlaceOrder`
    #[arg(long, requires = "any_key", value_parser = method_name)]
    method: Option<String>,
    /// In place of an id: the scope of `once`
    #[arg(long, value_name = "SCOPE", requires = "any_key")]
    once: Option<String>,
    /// The idempotency key, as its caller sent it
    #[arg(long)]
    key: Option<OsString>,
    /// The idempotency key as `calls list` prints it, such as `caf\xc3\xa9\x00`
    #[arg(long, value_name = "KEY", value_parser = Key::unescape)]
    escaped_key: Option<Key>,
    /// The key's tenant, if the service has tenants
    #[arg(long)]
    tenant: Option<String>,
}

impl Target {
    pub fn id(self) -> CallId {
        let key = Key::either(self.key, self.escaped_key);
        let (tenant, key) = (self.tenant.unwrap_or_default(), key.unwrap_or_default());
        match (self.id, self.once) {
            (Some(id), _) => id,
            (None, Some(scope)) => CallId::once(&tenant, &scope, key),
            (None, None) => CallId::new(&tenant, self.method.unwrap_or_default(), key),
        }
    }
}
