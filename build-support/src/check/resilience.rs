//! The rules for `rate_limit`, `circuit_breaker` and `retry`.

use humantime::format_duration;
use std::collections::HashMap;

use super::Check;
use crate::diagnostic::Diagnostics;
use crate::model::{CircuitBreaker, RateLimit, Retry, Service, Switch, defaults};
use crate::resolve::Setting;

impl<'a> Check<'a> {
    pub fn rate_limit(&mut self) -> Option<RateLimit> {
        let policy = self.policy;
        let algorithm = policy.choice("rate_limit.algorithm");
        let is_window = algorithm.as_ref().is_some_and(|it| it.0.ends_with("_WINDOW"));
        let burst = self.burst();
        if is_window {
            self.rule_out(
                burst,
                "rate_limit.algorithm",
                "a window has no burst",
                "choose one of the two bucket algorithms, or remove this",
            );
        }
        if policy.get("rate_limit.requests").is_none() {
            self.diagnostics.add(
                policy.get("rate_limit.enabled")?.place,
                "this rate limit has no `requests`",
                "set `rate_limit.requests` to the number of calls admitted in each `per`",
            );
        }
        let bucket = policy.get("rate_limit.bucket").and_then(|it| it.texts().next());
        let limit = RateLimit {
            requests: policy.count("rate_limit.requests")?,
            per: policy.duration("rate_limit.per").unwrap_or(defaults::RATE_LIMIT_PER),
            burst: policy.count("rate_limit.burst").filter(|_| burst.is_some() && !is_window),
            algorithm,
            per_tenant: policy.flag("rate_limit.per_tenant").unwrap_or(false),
            bucket: bucket.map(str::to_owned),
        };
        (!policy.under("rate_limit.").any(Setting::is_invalid)).then_some(limit)
    }

    /// The setting of the burst, unless a nearer layer sets the rate. Under a burst of 500 that came with
    /// a higher rate, a limit of 5 a minute would admit 500 at once.
    fn burst(&mut self) -> Option<Setting<'a>> {
        let policy = self.policy;
        let burst = policy.get("rate_limit.burst")?;
        let mut rate = ["rate_limit.requests", "rate_limit.per"].into_iter().filter_map(|it| policy.get(it));
        if rate.all(|setting| setting.distance >= burst.distance) {
            return Some(burst);
        }
        // A burst that came with no rate was meant for this one, and must not be dropped in silence.
        let had_a_rate = policy.all("rate_limit.requests").any(|it| it.distance >= burst.distance);
        if !had_a_rate && !burst.is_invalid() {
            self.diagnostics.add(
                burst.place,
                "`rate_limit.burst` has no effect without a rate of its own: whoever sets the rate resets the burst",
                "set it beside each `rate_limit.requests`, or remove it",
            );
        }
        None
    }

    pub fn circuit_breaker(&mut self) -> Option<CircuitBreaker> {
        const IN_A_ROW: &str = "circuit_breaker.consecutive_failures";
        const RATE: &str = "circuit_breaker.failure_rate";
        let policy = self.policy;
        let by_rate = match (policy.get(IN_A_ROW), policy.get(RATE)) {
            (Some(in_a_row), Some(rate)) if in_a_row.distance == rate.distance => {
                self.diagnostics.add(
                    rate.place,
                    "a breaker trips on `consecutive_failures` or on `failure_rate`, and this one sets both",
                    "remove one of the two",
                );
                return None;
            }
            (Some(in_a_row), Some(rate)) => rate.distance < in_a_row.distance,
            (_, rate) => rate.is_some(),
        };
        if !by_rate {
            for name in ["circuit_breaker.window", "circuit_breaker.minimum_calls"] {
                self.rule_out(
                    policy.get(name),
                    IN_A_ROW,
                    "its breaker counts consecutive failures",
                    "set `circuit_breaker.failure_rate`, or remove this",
                );
            }
        }
        Some(CircuitBreaker {
            consecutive_failures: policy.count(IN_A_ROW).filter(|_| !by_rate),
            failure_rate: policy.number(RATE).filter(|_| by_rate),
            window: policy.duration("circuit_breaker.window").filter(|_| by_rate),
            minimum_calls: policy.count("circuit_breaker.minimum_calls").filter(|_| by_rate),
            open_for: policy.duration("circuit_breaker.open_for"),
            half_open_calls: policy.count("circuit_breaker.half_open_calls"),
            codes: policy.choices("circuit_breaker.codes"),
        })
    }

    pub fn retry(&mut self) -> Option<Switch<Retry>> {
        let policy = self.policy;
        if self.streams() {
            let asked = policy.flag("retry.enabled")?;
            if let Some(setting) = policy.get("retry.enabled").filter(|it| asked && it.on_method) {
                let method = self.method.name();
                let message = format!("`retry` has no effect on `{method}`: a stream is never retried");
                self.diagnostics.add(setting.place, message, "remove it");
            }
            return None;
        }
        self.switch("retry", |check| {
            let retry = Retry {
                max_attempts: policy.count("retry.max_attempts"),
                initial_backoff: policy.duration("retry.initial_backoff"),
                max_backoff: policy.duration("retry.max_backoff"),
                multiplier: policy.number("retry.multiplier"),
                jitter: policy.number("retry.jitter"),
                attempt_timeout: policy.duration("retry.attempt_timeout"),
                codes: policy.choices("retry.codes"),
            };
            check.backoff(&retry);
            Some(retry)
        })
    }

    fn backoff(&mut self, retry: &Retry) {
        let initial = retry.initial_backoff.unwrap_or(defaults::INITIAL_BACKOFF);
        let max = retry.max_backoff.unwrap_or(defaults::MAX_BACKOFF);
        let settings = ["retry.initial_backoff", "retry.max_backoff"].map(|it| self.policy.get(it));
        let settings = settings.into_iter().flatten();
        if initial > max
            && !settings.clone().any(Setting::is_invalid)
            && let Some(nearest) = settings.min_by_key(|setting| setting.distance)
        {
            let (initial, max) = (format_duration(initial), format_duration(max));
            self.diagnostics.add(
                nearest.place,
                format!("`retry.initial_backoff` is {initial}, above `retry.max_backoff`, which is {max}"),
                "set both, the first no longer than the second",
            );
        }
    }
}

/// Methods that share a bucket share one allowance, so they have to agree on what it is.
pub(super) fn shared_buckets(services: &[Service], diagnostics: &mut Diagnostics) {
    let mut buckets = HashMap::new();
    for method in services.iter().flat_map(|service| &service.methods) {
        let Some(Switch::On(limit @ RateLimit { bucket: Some(bucket), .. })) = &method.rate_limit else {
            continue;
        };
        let (first, theirs) = *buckets.entry(bucket).or_insert((method, limit));
        let mut fields = numbers(limit).into_iter().zip(numbers(theirs));
        if let Some(((field, ours), (_, theirs))) = fields.find(|(ours, theirs)| ours != theirs) {
            let (name, other, place) = (&method.name, &first.name, &first.place);
            diagnostics.add(
                &method.place,
                format!("`{name}` gives the bucket {bucket:?} `{field}` {ours}, but `{other}` ({place}) gives it {theirs}"),
                "give both the same limit, or give each a bucket of its own",
            );
        }
    }
}

fn numbers(limit: &RateLimit) -> [(&'static str, String); 5] {
    let algorithm = limit.algorithm.as_ref().map_or("TOKEN_BUCKET", |it| &it.0);
    [
        ("requests", limit.requests.to_string()),
        ("per", format_duration(limit.per).to_string()),
        ("algorithm", format!("ALGORITHM_{algorithm}")),
        ("burst", limit.burst.unwrap_or(limit.requests).to_string()),
        ("per_tenant", limit.per_tenant.to_string()),
    ]
}
