//! A counter for each tenant, in bounded memory.
//!
//! Only an idle counter is ever dropped, so a flood of names resets nobody's limit. While the table
//! is full of busy ones, the tenants that it has no room for share a single limit.

use std::{collections::HashMap, time::Duration};

use super::{config::Rule, counter::Counter};

/// The most tenants that one bucket tells apart at a time.
pub(super) const CAPACITY: usize = 50_000;

/// Looking for idle counters visits them all, so a flood of names must not cause it on every call.
const SWEEP_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Tenants {
    /// By a keyed hash of the name, so that a long name costs no more than a short one.
    own: HashMap<u64, Counter>,
    /// For a limit that is not per tenant, and for tenants with no room.
    common: Counter,
    capacity: usize,
    next_sweep: u128,
}

impl Tenants {
    pub fn new(rule: &Rule, capacity: usize) -> Self {
        Self { own: HashMap::new(), common: Counter::new(rule.algorithm), capacity, next_sweep: 0 }
    }

    #[inline]
    pub fn counter(&mut self, tenant: Option<u64>, rule: &Rule, now: u128) -> &mut Counter {
        match tenant {
            // A newcomer may have been drawing on the common counter, so its own starts from there.
            Some(tenant) if self.has_room_for(tenant, rule, now) => {
                self.own.entry(tenant).or_insert_with(|| self.common.clone())
            }
            _ => &mut self.common,
        }
    }

    fn has_room_for(&mut self, tenant: u64, rule: &Rule, now: u128) -> bool {
        if self.own.len() < self.capacity || self.own.contains_key(&tenant) {
            return true;
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_EVERY.as_nanos();
            self.own.retain(|_, counter| !counter.is_idle(rule, now));
        }
        self.own.len() < self.capacity
    }
}
