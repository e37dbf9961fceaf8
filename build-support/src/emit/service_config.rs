//! A service's policy as gRPC service config JSON, for clients in other languages.
//!
//! That format cannot ask whether a call carries a key. So an idempotent method is retried only
//! under `require_key`, where the server refuses a call without one before it has any effect.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{Method, Retry, Service, Switch, defaults};

/// An outage, and the codes of our refusals that carry a wait. Those of them that must not be
/// retried say so in their pushback.
const CODES: [&str; 3] = ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"];

pub(crate) fn service_config(service: &Service) -> String {
    let methods = service.methods.iter().filter_map(|method| {
        let mut config = serde_json::Map::new();
        let timeout = match method.timeout {
            Some(Switch::On(timeout)) => Some(timeout),
            None if !method.streams => Some(defaults::TIMEOUT),
            None | Some(Switch::Off) => None,
        };
        if let Some(timeout) = timeout {
            config.insert("timeout".into(), seconds(timeout));
        }
        if let Some(policy) = retry_policy(method) {
            config.insert("retryPolicy".into(), policy);
        }
        let name = json!([{ "service": service.name, "method": method.name }]);
        (!config.is_empty()).then(|| {
            config.insert("name".into(), name);
            config
        })
    });
    let mut config = json!({
        "methodConfig": methods.collect::<Vec<_>>(),
        "retryThrottling": { "maxTokens": 100, "tokenRatio": 0.2 },
    });
    config.sort_all_objects();
    format!("{config:#}\n")
}

fn retry_policy(method: &Method) -> Option<Value> {
    let always_keyed = method.dedup.as_ref().is_some_and(|dedup| dedup.require_key);
    if method.streams || !(always_keyed || method.safe_to_retry) {
        return None;
    }
    let retry = match &method.retry {
        Some(Switch::On(retry)) => retry,
        Some(Switch::Off) => return None,
        None => &Retry::default(),
    };
    // gRPC refuses a whole config that holds a policy of one attempt.
    let attempts = Some(retry.max_attempts.unwrap_or(defaults::MAX_ATTEMPTS)).filter(|&n| n > 1)?;
    let codes = if retry.codes.is_empty() {
        CODES.to_vec()
    } else {
        retry.codes.iter().map(|code| code.0.as_str()).collect()
    };
    Some(json!({
        "maxAttempts": attempts,
        "initialBackoff": seconds(retry.initial_backoff.unwrap_or(defaults::INITIAL_BACKOFF)),
        "maxBackoff": seconds(retry.max_backoff.unwrap_or(defaults::MAX_BACKOFF)),
        "backoffMultiplier": retry.multiplier.unwrap_or(defaults::MULTIPLIER),
        "retryableStatusCodes": codes,
    }))
}

fn seconds(duration: Duration) -> Value {
    json!(prost_types::Duration::try_from(duration).unwrap_or_default().to_string())
}
