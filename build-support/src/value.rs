//! One option's value, checked on its own: its unit and its range.

use std::time::Duration;

use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind};

use crate::model::Choice;

const SHORTEST: Duration = Duration::from_millis(1);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const SHORTEST_RESUME_AFTER: Duration = Duration::from_millis(100);
/// Ten years as `humantime` counts them.
const LONGEST: Duration = Duration::from_secs(315_576_000);
const MOST_RECOVERY_ATTEMPTS: u32 = 1_000_000;

pub(crate) enum Value {
    Flag(bool),
    Count(u32),
    Bytes(u64),
    Number(f64),
    Duration(Duration),
    /// `timeout = "none"`.
    Unlimited,
    Text(String),
    Choice(Choice),
    List(Vec<Value>),
    /// Already reported. It stands in for the value so that one mistake is one error.
    Invalid,
}

/// What is wrong, to follow the option's name, and the fix.
pub(crate) type Mistake = (String, String);

impl Value {
    pub fn check(name: &str, field: &FieldDescriptor, raw: &prost_reflect::Value) -> Result<Self, Mistake> {
        use prost_reflect::Value as Raw;
        match (raw, field.kind()) {
            (Raw::List(items), _) => {
                let items = items.iter().map(|item| Self::check(name, field, item));
                items.collect::<Result<_, _>>().map(Self::List)
            }
            (&Raw::Bool(flag), _) => Ok(Self::Flag(flag)),
            (Raw::U32(0), _) => Err(("is 0".into(), "make it at least 1".into())),
            (&Raw::U32(count), _) if name == "recovery.max_attempts" && count > MOST_RECOVERY_ATTEMPTS => {
                Err((format!("is {count}"), format!("make it at most {MOST_RECOVERY_ATTEMPTS}")))
            }
            (&Raw::U32(count), _) => Ok(Self::Count(count)),
            (&Raw::U64(bytes), _) => Ok(Self::Bytes(bytes)),
            (&Raw::F64(value), _) => number(name, value).map(Self::Number),
            (&Raw::EnumNumber(number), Kind::Enum(choices)) => choice(&choices, number),
            (Raw::String(text), _) => match name {
                "dedup.key_field" | "dedup.ignore_fields" | "dedup.labels" | "rate_limit.bucket" => {
                    Ok(Self::Text(text.trim().to_owned()))
                }
                "timeout" if text.trim().eq_ignore_ascii_case("none") => Ok(Self::Unlimited),
                _ => duration(name, text.trim()).map(Self::Duration),
            },
            _ => unreachable!("options.proto gives `{name}` a type that has no check"),
        }
    }
}

fn number(name: &str, value: f64) -> Result<f64, Mistake> {
    let (valid, range) = match name {
        "circuit_breaker.failure_rate" => {
            (value > 0.0 && value <= 1.0, "a share above 0 and at most 1: 0.5 is half of the calls")
        }
        "retry.jitter" => ((0.0..=1.0).contains(&value), "a share from 0 to 1: 0.2 is 20% either way"),
        _ => (value >= 1.0 && value.is_finite(), "a finite number of at least 1: 1 is a fixed interval"),
    };
    if valid {
        // Adding zero turns -0 into 0.
        Ok(value + 0.0)
    } else {
        Err((format!("is {value}"), format!("give {range}")))
    }
}

fn choice(choices: &EnumDescriptor, number: i32) -> Result<Value, Mistake> {
    let zero = choices.default_value();
    match choices.get_value(number) {
        Some(value) if value != zero => {
            let prefix = zero.name().trim_end_matches("UNSPECIFIED");
            Ok(Value::Choice(Choice(value.name()[prefix.len()..].to_owned())))
        }
        value => {
            let given = value.map_or(number.to_string(), |value| value.name().to_owned());
            let valid = choices.values().filter(|value| *value != zero);
            let valid: Vec<_> = valid.map(|value| value.name().to_owned()).collect();
            Err((format!("is {given}"), format!("leave it out, or choose from {}", valid.join(", "))))
        }
    }
}

fn duration(name: &str, text: &str) -> Result<Duration, Mistake> {
    let mistake = |what: &str, fix: &str| Err((format!("is {text:?}, {what}"), fix.to_owned()));
    let shortest = match name {
        "dedup.lease" => SHORTEST_LEASE,
        "recovery.after" => SHORTEST_RESUME_AFTER,
        _ => SHORTEST,
    };
    let at_least = format!("make it at least \"{}\"", humantime::format_duration(shortest));
    // To `humantime`, "5M" is five months.
    if text.contains('M') {
        return mistake(
            "and a capital M could mean minutes or months",
            r#"write units in lower case: "250ms", "5m", "30d""#,
        );
    }
    // Too long in any unit, and `humantime` can panic near the end of its range.
    if text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 18) {
        return mistake("which is too long", "make it at most ten years");
    }
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) if name == "timeout" => {
            mistake("which leaves a call no time", &format!(r#"{at_least}, or switch it off with "none""#))
        }
        Ok(duration) if duration < shortest => mistake("which is too short", &at_least),
        Ok(duration) if duration > LONGEST => mistake("which is too long", "make it at most ten years"),
        Ok(duration) => Ok(duration),
        Err(_) if text.parse::<f64>().is_ok_and(|n| n.is_finite() && n > 0.0) => {
            mistake("which has no unit", &format!(r#"add one, as in "{text}s" or "{text}ms""#))
        }
        Err(_) => mistake(
            "which is not a duration",
            r#"write a positive number and a unit, as in "250ms", "1.5s", "1m30s" or "24h""#,
        ),
    }
}
