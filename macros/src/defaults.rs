// The default of each proto option. `defaults!` pastes this file into the runtime, which applies them, and
// into `onceward-build`, which needs them for its checks and for gRPC's service config.

use std::time::Duration;

/// Of a unary method. A streaming one has none.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub const TTL: Duration = Duration::from_secs(24 * 60 * 60);
pub const BEST_EFFORT_TTL: Duration = Duration::from_secs(10 * 60);
pub const LEASE: Duration = Duration::from_secs(30);

pub const RESUME_AFTER: Duration = Duration::from_secs(60);
pub const MAX_RECOVERY_ATTEMPTS: u32 = 20;

pub const RATE_LIMIT_PER: Duration = Duration::from_secs(1);

pub const CONSECUTIVE_FAILURES: u32 = 5;
pub const FAILURE_WINDOW: Duration = Duration::from_secs(30);
pub const MINIMUM_CALLS: u32 = 20;
pub const OPEN_FOR: Duration = Duration::from_secs(10);
pub const HALF_OPEN_CALLS: u32 = 1;

pub const MAX_ATTEMPTS: u32 = 5;
pub const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
pub const MAX_BACKOFF: Duration = Duration::from_secs(5);
pub const MULTIPLIER: f64 = 2.0;
pub const JITTER: f64 = 0.2;
