//! The leases of one worker: naming them, and knowing which to renew.

use std::collections::HashMap;

use tokio::time::Instant;
use uuid::Uuid;

use super::sql::{CallId, LEASE, Lessee, Owner, RENEW_EVERY, Renewal};

/// A leased call, and the owner that its lease names.
pub(super) type LeaseId = (CallId, Owner);

/// A worker never takes over a lease of its own, even one that has lapsed. On SQLite no lease can be renewed while a job holds the
/// write lock, and on any engine the worker would only be racing itself. So its leases' owners share their first half.
pub(crate) struct Held {
    prefix: [u8; 8],
    /// When each lease ends at the earliest, from the start of its attempt until its result is written; and its call's tenant.
    ends: HashMap<LeaseId, (Instant, String)>,
}

impl Default for Held {
    fn default() -> Self {
        Self { prefix: random_half(), ends: HashMap::new() }
    }
}

impl Held {
    /// Who takes the next lease.
    pub fn lessee(&self) -> Lessee {
        let owner =
            |rest: [u8; 8]| std::array::from_fn(|at| if at < 8 { self.prefix[at] } else { rest[at - 8] });
        Lessee { owner: owner(random_half()), own: owner([0; 8])..=owner([0xff; 8]) }
    }

    /// Lets the worker take over its earlier leases after all, because it has lost track of some.
    pub(super) fn disown(&mut self) {
        self.prefix = random_half();
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn insert(&mut self, lease: LeaseId, ends: Instant, tenant: String) {
        self.ends.insert(lease, (ends, tenant));
    }

    pub(super) fn remove(&mut self, leases: &[LeaseId]) {
        for lease in leases {
            self.ends.remove(lease);
        }
    }

    /// Whether this lease may have ended by `moment`.
    pub(super) fn ends_by(&self, lease: &LeaseId, moment: Instant) -> bool {
        self.ends.get(lease).is_none_or(|(ends, _)| *ends <= moment)
    }

    /// The leases that are due for renewal, or with `all` every one.
    pub(super) fn to_renew(&self, all: bool, now: Instant) -> Vec<Renewal> {
        self.ends
            .iter()
            .filter(|(_, (ends, _))| all || *ends + RENEW_EVERY <= now + LEASE)
            .map(|(lease, (_, tenant))| (*lease, tenant.clone()))
            .collect()
    }

    /// These were renewed by a transaction that began after `began`.
    pub(super) fn renewed(&mut self, leases: &[LeaseId], began: Instant) {
        for lease in leases {
            self.ends.entry(*lease).and_modify(|(ends, _)| *ends = began + LEASE);
        }
    }
}

fn random_half() -> [u8; 8] {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    (high ^ low).to_be_bytes()
}
