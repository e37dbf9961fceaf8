//! The alert rules and the dashboard in `monitoring/` ask only for what the runtime reports.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, read_dir, read_to_string};
use std::path::Path;
use std::process::Command;

const RULES: &str = include_str!("../../../monitoring/prometheus-rules.yml");
const RULE_TESTS: &str = "../../monitoring/prometheus-rules.test.yml";
const DASHBOARD: &str = include_str!("../../../monitoring/grafana-dashboard.json");

/// Labels whose values are the runtime's words, and not a user's.
const ENUMERATED: [&str; 5] = ["state", "outcome", "event", "code", "purpose"];

#[test]
fn every_metric_label_and_value_exists() {
    let reported = Reported::read();
    for query in rule_queries().into_iter().chain(dashboard_queries()) {
        assert_eq!(reported.check(&query), Ok(()), "in {query}");
    }
}

#[test]
fn what_is_made_up_is_rejected() {
    let reported = Reported::read();
    for (query, complaint) in [
        ("rate(onceward_refunds_total[5m])", "no metric onceward_refunds_total"),
        ("onceward_calls_total / calls_total", "no metric calls_total"),
        (r#"{__name__=~"onceward_calls_total|onceward_up"}"#, "no metric onceward_up"),
        ("onceward_backlog_calls_bucket", "no metric onceward_backlog_calls_bucket"),
        ("onceward_call_duration_seconds", "no metric onceward_call_duration_seconds"),
        (r#"onceward_calls_total{tenant="acme"}"#, "onceward_calls_total has no label tenant"),
        ("sum by (job, le) (rate(onceward_calls_total[5m]))", "onceward_calls_total has no label le"),
        ("sum(onceward_leases_lost_total) by (code)", "onceward_leases_lost_total has no label code"),
        (
            "onceward_calls_total / on (code) onceward_backlog_calls",
            "onceward_backlog_calls has no label code",
        ),
        (r#"onceward_backlog_calls{state=~"parked|mislaid"}"#, "no state mislaid"),
        (r#"onceward_calls_total{job="a", outcome!="OUTCOME_MISLAID"}"#, "no outcome OUTCOME_MISLAID"),
        ("vector(1)", "no metric is named"),
    ] {
        assert_eq!(reported.check(query), Err(complaint.to_owned()), "in {query}");
    }
}

#[test]
fn every_alert_says_what_to_do_and_has_a_case() {
    let cases = read_to_string(RULE_TESTS).unwrap();
    let alerts: Vec<_> = RULES.split("- alert: ").skip(1).collect();
    assert!(!alerts.is_empty() && alerts.len() == rule_queries().len());
    for alert in alerts {
        let name = alert.lines().next().unwrap();
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name} has no case");
        for field in ["severity: ", "summary: ", "description: "] {
            assert!(alert.contains(field), "{name} has no {field}");
        }
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should() {
    promtool("test", Path::new(RULE_TESTS));
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_parses_the_dashboard() {
    let mut rules = "groups:\n- name: dashboard\n  rules:\n".to_owned();
    for (number, query) in dashboard_queries().iter().enumerate() {
        let query = query.replace("$__rate_interval", "1m").replace("$__range", "6h").replace("$job", "shop");
        assert!(!query.contains('$'), "{query} has an unknown variable");
        writeln!(rules, "  - record: query_{number}\n    expr: |\n      {query}").unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), rules).unwrap();
    promtool("check", file.path());
}

fn promtool(command: &str, file: &Path) {
    let status = Command::new("promtool").args([command, "rules"]).arg(file).status();
    assert!(status.expect("promtool should be on the PATH").success());
}

/// Each `expr`, with the lines that are indented under it.
fn rule_queries() -> Vec<String> {
    let query = |(at, key): (usize, &str)| {
        let indent = " ".repeat(RULES[..at].lines().last().unwrap().len() + 1);
        let mut lines = RULES[at + key.len()..].lines();
        let first = lines.next().unwrap().trim_start_matches(['|', '>', '-']).to_owned();
        lines.take_while(|line| line.starts_with(&indent)).fold(first, |query, line| query + line)
    };
    RULES.match_indices("expr: ").map(query).collect()
}

/// The queries of the panels, and the one that lists the jobs.
fn dashboard_queries() -> Vec<String> {
    let dashboard: serde_json::Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let mut queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect();
    assert_eq!(queries.len(), DASHBOARD.matches("\"expr\"").count(), "a collapsed row hides its panels");
    let jobs = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    queries.push(jobs.strip_prefix("label_values(").unwrap().strip_suffix(", job)").unwrap().to_owned());
    queries
}

/// What the runtime's sources can report.
struct Reported {
    source: String,
    /// The labels of each series, by its name in Prometheus.
    series: BTreeMap<String, Vec<String>>,
}

impl Reported {
    fn read() -> Self {
        let (source, mut series) = (sources(Path::new("../../runtime/src")), BTreeMap::new());
        for kind in ["counter!", "gauge!", "histogram!"] {
            let suffixes: &[&str] = if kind == "histogram!" { &["_bucket", "_sum", "_count"] } else { &[""] };
            for (at, _) in source.match_indices(&format!("{kind}(")) {
                let call = tokens(source[at + kind.len()..].split(';').next().unwrap());
                let arguments = enclosed(&call);
                // A name that is a variable was chosen earlier in its function.
                let names = match literal(arguments[0]) {
                    Some(name) => vec![name],
                    None => source[source[..at].rfind("fn ").unwrap()..at].split('"').collect(),
                };
                let keys = arguments.windows(3).filter(|it| it[1..] == ["=", ">"]);
                let labels: Vec<_> =
                    keys.filter_map(|it| literal(it[0])).chain(["job", "instance"]).collect();
                for name in names.into_iter().filter(|name| name.starts_with("onceward_")) {
                    for &suffix in suffixes {
                        let labels = labels.iter().copied().chain((suffix == "_bucket").then_some("le"));
                        series.insert(format!("{name}{suffix}"), labels.map(str::to_owned).collect());
                    }
                }
            }
        }
        Self { source, series }
    }

    fn check(&self, query: &str) -> Result<(), String> {
        match self.metrics(&tokens(query))?[..] {
            [] => Err("no metric is named".to_owned()),
            _ => Ok(()),
        }
    }

    /// Checks an expression, and gives the metrics in it. Any word that is not syntax or a function must be a metric.
    fn metrics<'a>(&self, mut rest: &[&'a str]) -> Result<Vec<&'a str>, String> {
        let (mut all, mut latest, mut joined_on) = (Vec::new(), Vec::new(), Vec::new());
        while let [token, after @ ..] = rest {
            rest = match (*token, after.first().copied()) {
                ("(", _) => {
                    latest = self.metrics(enclosed(rest))?;
                    all.extend(latest.iter().copied());
                    past(rest)
                }
                ("[", _) => past(rest),
                ("{", _) => {
                    let names = matchers(enclosed(rest)).filter(|(label, _)| *label == "__name__");
                    for (_, name) in names {
                        all.push(self.select(name, enclosed(rest))?);
                    }
                    past(rest)
                }
                ("by" | "without", _) => {
                    // The clause stands either before its operand or after it.
                    if past(after).first() == Some(&"(") {
                        latest = self.metrics(enclosed(past(after)))?;
                    }
                    self.have(&latest, enclosed(after))?;
                    past(after)
                }
                ("on" | "ignoring", _) => {
                    joined_on.extend_from_slice(enclosed(after));
                    past(after)
                }
                ("and" | "or" | "unless" | "offset" | "bool" | "group_left" | "group_right", _)
                | (_, Some("(" | "by" | "without")) => after,
                (word, _) if !word.starts_with(char::is_alphabetic) => after,
                (name, Some("{")) => {
                    all.push(self.select(name, enclosed(after))?);
                    past(after)
                }
                (name, _) => {
                    all.push(self.select(name, &[])?);
                    after
                }
            };
        }
        self.have(&all, &joined_on)?;
        Ok(all)
    }

    fn select<'a>(&self, name: &'a str, selector: &[&str]) -> Result<&'a str, String> {
        if !self.series.contains_key(name) {
            return Err(format!("no metric {name}"));
        }
        for (label, value) in matchers(selector).filter(|(label, _)| *label != "__name__") {
            self.have(&[name], &[label])?;
            if ENUMERATED.contains(&label) && !self.source.contains(&format!("\"{value}\"")) {
                return Err(format!("no {label} {value}"));
            }
        }
        Ok(name)
    }

    fn have(&self, metrics: &[&str], labels: &[&str]) -> Result<(), String> {
        for &metric in metrics {
            let is_known = |label: &str| label == "," || self.series[metric].iter().any(|it| it == label);
            if let Some(label) = labels.iter().find(|label| !is_known(label)) {
                return Err(format!("{metric} has no label {label}"));
            }
        }
        Ok(())
    }
}

fn sources(path: &Path) -> String {
    if path.is_dir() {
        read_dir(path).unwrap().map(|entry| sources(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|it| it == "rs") {
        read_to_string(path).unwrap()
    } else {
        String::new()
    }
}

/// Splits a query, or a macro's arguments, into words, quoted strings and single marks.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "_$".contains(c);
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => rest[1..].find('"').unwrap() + 2,
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

fn literal(token: &str) -> Option<&str> {
    token.strip_prefix('"')?.strip_suffix('"')
}

/// Each label of a selector, with each of the alternatives that it is compared to.
fn matchers<'a>(selector: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    selector.split(|token| *token == ",").filter(|matcher| !matcher.is_empty()).flat_map(|matcher| {
        let (label, values) = (matcher[0], literal(matcher[matcher.len() - 1]).unwrap());
        values.split('|').map(move |value| (label, value))
    })
}

/// What is inside the bracket that `tokens` begins with.
fn enclosed<'t, 'a>(tokens: &'t [&'a str]) -> &'t [&'a str] {
    let mut depth = 0;
    let close = tokens.iter().position(|token| {
        depth += i32::from(["(", "[", "{"].contains(token)) - i32::from([")", "]", "}"].contains(token));
        depth == 0
    });
    &tokens[1..close.unwrap()]
}

/// What follows the bracket that `tokens` begins with.
fn past<'t, 'a>(tokens: &'t [&'a str]) -> &'t [&'a str] {
    &tokens[enclosed(tokens).len() + 2..]
}
