//! Reserve mode: commit a reservation, run the handler holding no connection, and then end the reservation.
//!
//! [`machine`] decides every change of a call's state, with and without `recovery`. [`protocol`] is an attempt from its claim to
//! its answer. It holds a [`lease`], which a [`renewer`] keeps in a [`store`], and gives the handler a [`Reservation`] for its
//! [`steps`]. `recovery` adds the workers that make attempts with no caller, and that deliver compensations.
//!
//! Best-effort mode is this protocol on the memory store.

mod lease;
pub mod machine;
#[cfg(not(feature = "steps"))]
mod no_steps;
pub(crate) mod protocol;
#[cfg(feature = "recovery")]
pub(crate) mod recovery;
mod renewer;
mod reservation;
#[cfg(feature = "_sql")]
pub(crate) mod sql;
#[cfg(feature = "steps")]
pub(crate) mod steps;
mod store;

#[cfg(not(feature = "steps"))]
pub(crate) use self::no_steps::Steps;
pub use self::reservation::Reservation;
pub(crate) use self::reservation::random_seed;
#[cfg(feature = "steps")]
pub(crate) use self::steps::Steps;
pub(crate) use self::store::LeaseStore;
