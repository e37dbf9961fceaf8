//! The other companies' services, which outlast the shop's crashes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use onceward::{Reservation, Result, testing::remote_call};
use onceward_test_protos::gallery::{Payment, Receipt, payments_server};
use tonic::{Request, Response, Status};

/// A payment provider on gRPC.
#[derive(Default)]
pub struct Payments {
    pub declines: AtomicBool,
    charges: Mutex<Vec<Payment>>,
}

impl Payments {
    /// The amounts that are charged and not refunded.
    pub fn paid(&self) -> Vec<i64> {
        self.charges.lock().unwrap().iter().map(|charge| charge.cents).collect()
    }
}

#[onceward::service]
impl payments_server::Payments for Payments {
    async fn charge(
        &self,
        request: Request<Payment>,
        reservation: &Reservation,
    ) -> Result<Response<Receipt>> {
        if self.declines.load(Relaxed) {
            return Err(Status::failed_precondition("the card has expired").into());
        }
        if !reservation.validate_only() {
            self.charges.lock().unwrap().push(request.into_inner());
        }
        Ok(Response::new(Receipt::default()))
    }

    async fn refund(&self, request: Request<Payment>, _: &Reservation) -> Result<Response<Receipt>> {
        self.charges.lock().unwrap().retain(|charge| charge.reference != request.get_ref().reference);
        Ok(Response::new(Receipt::default()))
    }

    async fn get_fee(&self, _: Request<Payment>) -> Result<Response<Receipt>> {
        Ok(Response::new(Receipt::default()))
    }
}

/// The fake of a service that is not gRPC. It ignores a post whose key it has seen.
#[derive(Default)]
pub struct Gateway {
    posts: Mutex<Vec<(String, String)>>,
}

impl Gateway {
    pub async fn post(&self, name: &str, key: &str, cents: i64) -> Result<(), Status> {
        let effect = async { self.record(name, key, cents) };
        remote_call(name, key, cents, effect).await.map_err(|lost| Status::unavailable(lost.to_string()))
    }

    pub fn record(&self, name: &str, key: &str, cents: i64) {
        let mut posts = self.posts.lock().unwrap();
        if key.is_empty() || posts.iter().all(|(seen, _)| seen != key) {
            posts.push((key.to_owned(), format!("{name} {cents}")));
        }
    }

    pub fn posts(&self) -> Vec<String> {
        self.posts.lock().unwrap().iter().map(|(_, post)| post.clone()).collect()
    }
}
