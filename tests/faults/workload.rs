//! What the clients ask for. Operation `n` follows from the seed and `n` alone.

use fastrand::Rng;
use onceward_test_protos::faults::Order;

use crate::history::{ACCOUNTS_PER_TENANT, Key, Method, TENANTS};

pub struct Plan {
    pub method: Method,
    pub key: Key,
    pub order: Order,
    /// One client for each, all at once and all under the one key.
    pub amounts: Vec<i64>,
    /// For this operation's choice of servers, deadlines and pauses.
    pub rng: Rng,
}

impl Plan {
    /// Every tenant uses each key, and on two methods, so a record in the wrong scope would show.
    pub fn new(seed: u64, n: u64) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(n).u64(..));
        let n = n.cast_signed();
        let (tenant, round) = (n % TENANTS, n / TENANTS);
        let (method, number) = match round % 2 {
            0 => (Method::Transfer, round),
            _ if rng.bool() => (Method::Pay, round - 1),
            _ => (Method::PayOrWait, round - 1),
        };

        let from = rng.i64(0..ACCOUNTS_PER_TENANT);
        let to = (from + rng.i64(1..ACCOUNTS_PER_TENANT)) % ACCOUNTS_PER_TENANT;
        let [from, to] = [from, to].map(|account| tenant * ACCOUNTS_PER_TENANT + account);
        let amount = 1 + number % 97;
        let amounts = match rng.u8(..20) {
            0 => vec![amount, amount + 1, amount],
            1 => vec![amount; 4],
            2..6 => vec![amount; 2],
            _ => vec![amount],
        };
        let order = Order { request_id: number.to_string(), from, to, amount };
        Self { method, key: Key { tenant, method: method as i64, number }, order, amounts, rng }
    }
}
