//! Erasing what is stored for a tenant or under a label, while its keys stay used.

use std::fmt;

use tokio::time::{Instant, sleep};

use super::sql::erase::{Batch, Mode, Source};
use super::sql::labels::UNSEARCHABLE;
use super::sql::{InstalledTables, LabelSearch};
use super::{Admin, AdminError, EntryKind};
use crate::db::{OWN_LIMIT, retry_conflicts};
use crate::dedup::sql::annotations::history::Subject;
use crate::exec::within;
use crate::format::{Label, is_name};
use crate::reserve::random_seed;
use crate::store::Erased;

/// Whose data to [erase](Admin::erase).
#[derive(Clone)]
#[must_use]
pub struct Erasure {
    whose: Whose,
    may_span_tenants: bool,
}

#[derive(Clone)]
enum Whose {
    Tenant(String),
    Label(LabelSearch),
}

impl Erasure {
    /// All of one tenant's, in the database and in the runtime's `RedisStore`.
    pub fn of_tenant(name: impl Into<String>) -> Self {
        Self { whose: Whose::Tenant(name.into()), may_span_tenants: false }
    }

    /// That of the calls which have this label, such as a customer's id.
    ///
    /// Two tenants may each have a customer 42. So it is refused if several have the label, unless the `Admin` is
    /// [limited to one](Admin::for_tenant) or it is [`in_all_tenants`](Self::in_all_tenants).
    pub fn of_label(name: impl Into<String>, value: impl fmt::Display) -> Self {
        let search = LabelSearch { name: Some(name.into()), value: value.to_string() };
        Self { whose: Whose::Label(search), may_span_tenants: false }
    }

    /// Says that the label means the same person in every tenant, as an email address does.
    pub fn in_all_tenants(self) -> Self {
        Self { may_span_tenants: true, ..self }
    }

    /// Who that is, in words. A label's value is left out, since it is among what is erased.
    fn title(&self) -> String {
        match &self.whose {
            Whose::Tenant(name) => format!("the tenant {name}"),
            Whose::Label(label) => {
                format!("a value of the label {}", label.name.as_deref().unwrap_or_default())
            }
        }
    }
}

impl fmt::Debug for Erasure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Erasure").field(&self.title()).finish()
    }
}

impl Admin {
    /// Blanks the replies, fingerprints, step results, progress, errors' texts and history texts of the calls that have ended or
    /// expired, and deletes their labels. **That cannot be undone.**
    ///
    /// Their keys stay used until they expire: a retry of a success gets `RESPONSE_NOT_STORED`, and a retry of an error gets its
    /// code. What has not ended is left whole, and counted in the result.
    ///
    /// It works in batches that each commit, so it can be dropped or killed, and run again. An erasure of a tenant needs no keyring.
    ///
    /// ```
    /// use onceward::admin::{Admin, AdminError, Erasure};
    ///
    /// async fn erase_customer(admin: &Admin, shop: &str, customer: u64) -> Result<bool, AdminError> {
    ///     let erased = admin.clone().for_tenant(shop).erase(&Erasure::of_label("customer", customer)).await?;
    ///     Ok(erased.is_complete())
    /// }
    /// ```
    ///
    /// A call that had `failed` now ends with its last error's code. An outbox call or a signal is a label's if a call with that label sent it or has waited
    /// for it. Erasure does not stop new calls, and does not touch your own tables or what has been delivered.
    pub async fn erase(&self, erasure: &Erasure) -> Result<Erased, AdminError> {
        self.go_through(erasure, Mode::Erase).await
    }

    /// What [`erase`](Self::erase) would give just now. It changes nothing.
    pub async fn check_erase(&self, erasure: &Erasure) -> Result<Erased, AdminError> {
        self.go_through(erasure, Mode::Count).await
    }

    async fn go_through(&self, erasure: &Erasure, mode: Mode) -> Result<Erased, AdminError> {
        let admin = match &erasure.whose {
            // An empty name is more likely an unset variable than a wish to erase all of a single-tenant service.
            Whose::Tenant(name) if !is_name(name) => {
                return refused("a tenant's name has 1 to 255 bytes, and no NUL");
            }
            Whose::Tenant(name) if self.tenant.as_deref().is_some_and(|limit| limit != name) => {
                return refused("this is limited to another tenant");
            }
            Whose::Tenant(name) => self.clone().for_tenant(name),
            Whose::Label(label)
                if !label.name.as_deref().is_some_and(Label::is_name) || label.value.is_empty() =>
            {
                return refused(
                    "a label has a value, and a name of 1 to 64 ASCII letters, digits, `_`, `.` and `-`",
                );
            }
            Whose::Label(_) => self.clone(),
        };
        let (own, entry) = (erasure.clone(), self.entry(EntryKind::Erase, "", erasure.title()));
        let in_database = admin.with_tables(async move |tables| {
            let tenant = check(&tables, &own).await?;
            if mode == Mode::Erase {
                // It comes first, so that a run which is killed leaves its trace too.
                let note = entry.insert(&tables.records.database, Subject::Other(random_seed()), &tenant);
                within(OWN_LIMIT, async { tables.begin(&tenant).await?.queue(note).commit().await }).await?;
            }
            erase_in(&tables, &own.whose, mode).await
        });
        #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
        let mut erased = in_database.await?;
        #[cfg(feature = "redis")]
        if let (Some(redis), Whose::Tenant(name)) = (&self.redis, &erasure.whose) {
            let in_redis = if mode == Mode::Erase {
                redis.erase_tenant(name).await
            } else {
                redis.check_erase_tenant(name).await
            };
            erased += in_redis.map_err(AdminError::Database)?;
        }
        Ok(erased)
    }
}

/// Fails if the erasure could miss something or reach too far. Gives the one tenant that it concerns, or an empty name.
async fn check(tables: &InstalledTables, erasure: &Erasure) -> Result<String, AdminError> {
    tables.check_that_steps_are_seen().map_err(AdminError::Database)?;
    if tables.has_recovery && !cfg!(feature = "recovery") {
        return Err(super::rules::needs_recovery());
    }
    let Whose::Label(label) = &erasure.whose else {
        return Ok(tables.tenant.as_deref().unwrap_or_default().to_owned());
    };
    if tables.has_unsearchable_label().await? {
        return Err(AdminError::NeedsKeyring(UNSEARCHABLE));
    }
    match &tables.two_tenants_with(label).await?[..] {
        [] => Ok(tables.tenant.as_deref().unwrap_or_default().to_owned()),
        [only] => Ok(only.clone()),
        _ if erasure.may_span_tenants => Ok(String::new()),
        [one, another, ..] => Err(AdminError::SeveralTenants(one.clone(), another.clone())),
    }
}

async fn erase_in(tables: &InstalledTables, whose: &Whose, mode: Mode) -> Result<Erased, AdminError> {
    let sources = match whose {
        Whose::Tenant(_) => vec![Source::Records, Source::LeftLabels, Source::LeftHistory],
        Whose::Label(label) => vec![Source::Label(label)],
    };
    let mut erased = Erased::default();
    for source in sources {
        let mut after = Some(None);
        while let Some(start) = after {
            let (batches, next) = tables.find_to_erase(source, start).await?;
            for batch in &batches {
                erased += run(tables, batch, mode).await?;
            }
            after = next.map(Some);
        }
    }
    if mode == Mode::Erase {
        tables.erase_leftovers().await?;
    }
    if let Whose::Tenant(_) = whose {
        erased += tables.count_pending_in_scope().await?;
    }
    Ok(erased)
}

async fn run(tables: &InstalledTables, batch: &Batch, mode: Mode) -> Result<Erased, AdminError> {
    let started = Instant::now();
    let erased = retry_conflicts(|| within(OWN_LIMIT, tables.erase_batch(batch, mode))).await?;
    if mode == Mode::Erase && erased.calls > 0 {
        // That leaves half of the database's time to calls.
        sleep(started.elapsed()).await;
    }
    Ok(erased)
}

fn refused<T>(why: &str) -> Result<T, AdminError> {
    Err(AdminError::Refused(why.to_owned()))
}
