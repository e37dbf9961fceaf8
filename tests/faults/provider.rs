//! The remote system. It honours the keys that it is given and nothing else, so an operation that
//! comes with two keys is charged twice.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use onceward_test_protos::faults::{ChargeRequest, ChargeResponse, provider_server};
use tonic::{Request, Response, Status};

use crate::history::{Charge, Key};

#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<HashMap<String, Charge>>>);

impl Provider {
    pub fn charges(&self) -> Vec<Charge> {
        self.0.lock().unwrap().values().cloned().collect()
    }
}

#[tonic::async_trait]
impl provider_server::Provider for Provider {
    async fn charge(&self, request: Request<ChargeRequest>) -> Result<Response<ChargeResponse>, Status> {
        let ChargeRequest { idempotency_key, tenant, method, key: number } = request.into_inner();
        let new = Charge { id: fastrand::i64(1..), key: Key { tenant, method, number } };
        let charge = self.0.lock().unwrap().entry(idempotency_key).or_insert(new).id;
        Ok(Response::new(ChargeResponse { charge }))
    }
}
