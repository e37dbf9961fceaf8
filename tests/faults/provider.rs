//! The remote system. It honours the keys that it is given and nothing else, so an operation that
//! comes with two keys is charged twice.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use onceward_test_protos::faults::{
    ChargeRequest, ChargeResponse, Empty, VoidRequest, provider_plain_server,
};
use tonic::{Request, Response, Status};

use crate::history::{Charge, Key};

#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<Ledger>>);

/// Both are by idempotency key.
#[derive(Default)]
struct Ledger {
    charges: HashMap<String, (i64, Key)>,
    voids: HashSet<String>,
}

impl Provider {
    pub fn charges(&self) -> Vec<Charge> {
        let Ledger { charges, voids } = &*self.0.lock().unwrap();
        charges.iter().map(|(name, &(id, key))| Charge { id, key, voided: voids.contains(name) }).collect()
    }
}

#[tonic::async_trait]
impl provider_plain_server::Provider for Provider {
    async fn charge(&self, request: Request<ChargeRequest>) -> Result<Response<ChargeResponse>, Status> {
        let ChargeRequest { idempotency_key, tenant, method, key: number } = request.into_inner();
        let mut ledger = self.0.lock().unwrap();
        if ledger.voids.contains(&idempotency_key) {
            return Err(Status::failed_precondition("the charge has been voided"));
        }
        let new = (fastrand::i64(1..), Key { tenant, method, number });
        let (charge, _) = *ledger.charges.entry(idempotency_key).or_insert(new);
        Ok(Response::new(ChargeResponse { charge }))
    }

    async fn void(&self, request: Request<VoidRequest>) -> Result<Response<Empty>, Status> {
        self.0.lock().unwrap().voids.insert(request.into_inner().idempotency_key);
        Ok(Response::new(Empty {}))
    }
}
