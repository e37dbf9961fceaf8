//! What all of a runtime's entrances share: each method's [`plan`], the user's [`hooks`], the [`stores`], and the [`order`] in
//! which a call meets its policies.

mod call;
pub(crate) mod decoding;
pub(crate) mod hooks;
pub(crate) mod key;
#[cfg(feature = "admin")]
mod labels;
pub(crate) mod order;
pub(crate) mod plan;
#[cfg(feature = "resilience")]
pub(crate) mod resilience;
pub(crate) mod spec;
pub(crate) mod stores;

use std::{sync::Arc, time::Duration};

use tokio_util::sync::DropGuard;

pub(crate) use self::call::Context;
pub use self::call::{Call, RequestExt, Sealed, Tenant};
use self::decoding::Decoding;
pub(crate) use self::hooks::Hooks;
use self::plan::{Plans, Settings};
use self::stores::Stores;
use crate::dedup::key_locks::KeyLocks;
use crate::exec::{InFlightLimit, Tasks, Usage};

/// What the runtime's builder says, less the database.
pub(crate) struct Config {
    pub hooks: Hooks,
    pub settings: Settings,
    pub stores: Stores,
    pub max_in_flight: Usage,
    pub sweep_every: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hooks: Hooks::default(),
            settings: Settings::default(),
            stores: Stores::default(),
            max_in_flight: Usage { calls: 10_000, bytes: 256 << 20 },
            sweep_every: Some(Duration::from_secs(15 * 60)),
        }
    }
}

pub(crate) struct Pipeline {
    pub hooks: Hooks,
    pub plans: Plans,
    pub stores: Stores,
    pub in_flight: Arc<InFlightLimit>,
    key_locks: Arc<KeyLocks>,
    decoding: Decoding,
    /// The sweep and recovery.
    pub tasks: Tasks,
    _stop_on_drop: DropGuard,
    /// These start when a service first asks for them.
    #[cfg(feature = "outbox")]
    pub relay: tokio::sync::OnceCell<crate::outbox::RunningRelay>,
    #[cfg(feature = "recovery")]
    pub recovery: tokio::sync::OnceCell<Arc<crate::reserve::recovery::Recovery>>,
    #[cfg(feature = "recovery")]
    pub sweep_every: Option<Duration>,
}

impl Pipeline {
    pub fn start(Config { hooks, settings, stores, max_in_flight, sweep_every }: Config) -> Arc<Self> {
        let tasks = Tasks::default();
        sweep_every.inspect(|every| stores.keep_sweeping(&tasks, *every));
        let pipeline = Arc::new(Self {
            hooks,
            plans: Plans::new(settings),
            stores,
            in_flight: InFlightLimit::new(max_in_flight),
            key_locks: Arc::default(),
            decoding: Decoding::default(),
            _stop_on_drop: tasks.stop_on_drop(),
            tasks,
            #[cfg(feature = "outbox")]
            relay: tokio::sync::OnceCell::new(),
            #[cfg(feature = "recovery")]
            recovery: tokio::sync::OnceCell::new(),
            #[cfg(feature = "recovery")]
            sweep_every,
        });
        #[cfg(feature = "crash-test")]
        crate::crash_points::hand_over(&pipeline);
        pipeline
    }
}
