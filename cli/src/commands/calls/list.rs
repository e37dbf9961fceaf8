//! `onceward calls list`, and the filter that bulk actions take too.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use onceward::admin::{CallFilter, CallState, Cursor};
use onceward_console::views::{calls, text};

use crate::{advice, args::Global, commands::PageSize, key::Key};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Go on from where the page that gave this cursor ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    #[command(flatten)]
    page: PageSize,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only if this is its idempotency key, or the value of any of its labels
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only with this idempotency key, as its caller sent it
    #[arg(long)]
    key: Option<OsString>,
    /// Only with this idempotency key as it is listed, such as `caf\xc3\xa9\x00`
    #[arg(long, value_name = "KEY", value_parser = Key::unescape, conflicts_with = "key")]
    escaped_key: Option<Key>,
    /// Only with this label. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = calls::label)]
    label: Vec<(String, String)>,
    /// Only if the last error has this code or reason, such as `UNAVAILABLE`
    #[arg(long, value_name = "CODE")]
    error_code: Option<String>,
    /// Only of the method with this full name, such as `shop.v1.Shop.PlaceOrder`
    #[arg(long, value_parser = calls::method_name)]
    method: Option<String>,
    /// Only of this scope of `once`
    #[arg(long, value_name = "SCOPE", conflicts_with = "method")]
    once: Option<String>,
    /// Only of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only in this state
    #[arg(long, ignore_case = true, value_parser = state_parser())]
    state: Option<CallState>,
    /// Only if first made at least this long ago, such as `1h`
    #[arg(long, value_name = "AGE", value_parser = text::duration)]
    older_than: Option<Duration>,
    /// Only if first made less than this long ago
    #[arg(long, value_name = "AGE", value_parser = text::duration)]
    newer_than: Option<Duration>,
}

fn state_parser() -> impl TypedValueParser<Value = CallState> {
    PossibleValuesParser::new(CallState::ALL.iter().map(|state| state.as_str())).try_map(|name| name.parse())
}

impl Filter {
    pub fn build(self) -> CallFilter {
        let mut filter = self.search.into_iter().fold(CallFilter::new(), CallFilter::search);
        filter = Key::either(self.key, self.escaped_key).into_iter().fold(filter, CallFilter::key);
        filter = self.label.into_iter().fold(filter, |filter, (name, value)| filter.label(&name, value));
        filter = self.error_code.as_deref().into_iter().fold(filter, CallFilter::error_code);
        filter = self.method.into_iter().fold(filter, CallFilter::method);
        filter = self.once.as_deref().into_iter().fold(filter, CallFilter::once);
        filter = self.tenant.into_iter().fold(filter, CallFilter::tenant);
        filter = self.state.into_iter().fold(filter, CallFilter::state);
        filter = self.older_than.into_iter().fold(filter, CallFilter::older_than);
        self.newer_than.into_iter().fold(filter, CallFilter::newer_than)
    }
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let filter =
        args.after.into_iter().fold(args.filter.build().limit(args.page.limit.into()), CallFilter::after);
    let page = global.admin().await?.calls(&filter).await.map_err(advice::admin)?;
    let rows: Vec<_> = page.calls.iter().map(calls::summary).collect();
    global.output.page_of("calls", &rows, page.next.map(|cursor| cursor.to_string()).as_deref())
}
