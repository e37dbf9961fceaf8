//! Running futures within limits: on their time, on their number, and on how they may be stopped.

mod deadline;
mod fair_queue;
pub(crate) mod handler;
mod in_flight;
pub(crate) mod safe_drop;
mod supervise;

pub(crate) use self::{
    deadline::{Deadline, poll_once},
    fair_queue::FairQueue,
    in_flight::{InFlightLimit, Permit, Usage},
    safe_drop::{SafeDrop, in_background},
    supervise::{GRACE, Progress, Stage, supervise},
};
