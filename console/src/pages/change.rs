//! Confirming a change, and making it.
//!
//! The page that asks keeps nothing on the server. Its form sends back the parameters that named the change, with when it was shown,
//! and the change is then made only to calls that are still as they were.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use onceward::admin::{Admin, AdminError, Bulk, CallAction, OutboxAction};
use tonic::{Code, Status};

use super::calls::{self, FILTER};
use super::{Answer, Failure, Frame, Parameters, Visit, outbox, render};
use crate::html::{Span, heading, link};
use crate::jobs::Job;
use crate::views::change::{Change, Plan, Wording, preview_counts};
use crate::views::signal::{self, Signal};
use crate::views::{code, text};

/// The parameters that name a change, beside a filter.
const CHANGE: [&str; 9] = ["do", "id", "all", "override", "name", "event", "key", "type", "value"];

enum Asked {
    One(Change),
    /// With the page that lists those calls.
    All(Bulk, Wording, String),
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Page<'a> {
    frame: Frame,
    /// The filter of a bulk action, and each count of its preview: its name, its number and its meaning.
    filter: Vec<Span>,
    counts: Vec<(String, String, &'static str)>,
    sentences: Vec<Span>,
    risks: Vec<&'static str>,
    /// The form's button. There is no form if nothing would be done.
    submit: Option<String>,
    hidden: Vec<(&'static str, &'a str)>,
    seen: String,
    /// How many calls a bulk action will act on.
    total: Option<u64>,
    asks_for_error: bool,
    /// This page, for the same action with its override.
    with_override: Option<String>,
    back: String,
}

enum Action {
    Call(CallAction),
    Outbox(OutboxAction),
}

fn action(parameters: &Parameters) -> Result<Action, Failure> {
    let overrides = parameters.get("override").is_some();
    Ok(match parameters.text("do") {
        "resume" => Action::Call(CallAction::Resume { past_ttl: overrides }),
        "cancel" => Action::Call(CallAction::Cancel),
        "compensate" => {
            let code = parameters
                .read_with("code", |text| code::parse_error(text).ok_or("it is no error's code"))?;
            let status = Status::new(
                code.unwrap_or(Code::Aborted),
                parameters.get("message").unwrap_or(CallAction::DEFAULT_MESSAGE),
            );
            Action::Call(CallAction::Compensate { status: Some(status), force: overrides })
        }
        "forget" => Action::Call(CallAction::Forget { force: overrides }),
        "retry" => Action::Outbox(OutboxAction::Retry { past_ttl: overrides }),
        "release" => Action::Outbox(OutboxAction::Release),
        "discard" => Action::Outbox(OutboxAction::Discard),
        _ => return Err(Failure::new(StatusCode::BAD_REQUEST, "There is no such action.")),
    })
}

impl Asked {
    fn read(visit: &Visit, admin: &Admin) -> Result<Self, Failure> {
        visit.require_right_to_change()?;
        let parameters = &visit.parameters;
        let list = |page| parameters.link(page, &FILTER, &[]);
        Ok(match (parameters.text("do"), parameters.get("all")) {
            ("remove", _) => Self::One(Change::RemoveSchedule(parameters.text("name").to_owned())),
            ("signal", _) => Self::One(Change::Signal(read_signal(visit)?)),
            (_, None) => Self::One(match action(parameters)? {
                Action::Call(action) => Change::Call(parameters.require("id")?, action),
                Action::Outbox(action) => Change::Outgoing(parameters.require("id")?, action),
            }),
            (_, Some(_)) if !calls::is_filtered(parameters, &FILTER) => {
                return Err(Failure::new(StatusCode::BAD_REQUEST, "A bulk action needs a filter."));
            }
            (_, Some(_)) => match action(parameters)? {
                Action::Call(action) => Self::All(
                    admin.bulk(&calls::filter(parameters)?, action.clone()),
                    Wording::of_call(&action),
                    list("calls"),
                ),
                Action::Outbox(action) => Self::All(
                    admin.outbox_bulk(&outbox::filter(parameters)?, action),
                    Wording::of_outgoing(action),
                    list("outbox"),
                ),
            },
        })
    }
}

fn read_signal(Visit { parameters, access, shared, .. }: &Visit) -> Result<Signal, Failure> {
    let value = signal::parse(
        &parameters.require::<String>("type")?,
        Some(parameters.text("value")),
        &shared.console.decoder,
    );
    Ok(Signal {
        tenant: parameters.get("tenant").or(access.tenant.as_deref()).unwrap_or_default().to_owned(),
        event: parameters.text("event").to_owned(),
        key: parameters.text("key").to_owned(),
        force: parameters.get("override").is_some(),
        value: value.map_err(|error| {
            Failure::new(StatusCode::BAD_REQUEST, format!("The signal cannot be read: {error:#}."))
        })?,
    })
}

/// The page that shows what `change` is made to.
fn page_of(change: &Change, changed: &str) -> String {
    match change {
        Change::Call(id, _) => link("call", &[("id", &id.to_string()), ("changed", changed)]),
        Change::Outgoing(id, _) => link("outgoing", &[("id", &id.to_string()), ("changed", changed)]),
        Change::Signal(_) if changed.is_empty() => "signals".to_owned(),
        Change::Signal(_) => "activity".to_owned(),
        Change::RemoveSchedule(_) => "schedules".to_owned(),
    }
}

pub(crate) async fn confirm(visit: Visit) -> Response {
    visit.answer("", ask(&visit).await)
}

async fn ask(visit: &Visit) -> Answer {
    let (asked, parameters) = (Asked::read(visit, &visit.admin)?, &visit.parameters);
    let (verb, names) = (heading(parameters.text("do")), [&CHANGE[..], &FILTER].concat());
    let with_override = || parameters.link("confirm", &names, &[("override", "yes")]);
    let mut page = Page {
        frame: visit.frame("", &format!("{verb}?")),
        filter: Vec::new(),
        counts: Vec::new(),
        sentences: Vec::new(),
        risks: Vec::new(),
        submit: None,
        hidden: parameters.only(&names),
        seen: String::new(),
        total: None,
        asks_for_error: parameters.text("do") == "compensate",
        with_override: None,
        back: String::new(),
    };
    let Plan { summary, effects, risks, seen } = match asked {
        Asked::One(change) => {
            page.back = page_of(&change, "");
            match change.check(&visit.admin).await {
                Err(error @ (AdminError::PastTtl | AdminError::NeedsForce(_))) => {
                    page.with_override = Some(with_override());
                    Plan { summary: visit.explain(&error), ..Plan::default() }
                }
                checked => {
                    page.submit = Some(verb);
                    checked?
                }
            }
        }
        Asked::All(bulk, wording, list) => {
            let preview = bulk.preview().await?;
            let (counts, acted_on) = (preview_counts(&preview), preview.safe + preview.risky);
            page.back = list;
            page.filter = parameters
                .only(&FILTER)
                .iter()
                .map(|(name, value)| Span::new("chip", &format!("{name}: {value}")))
                .collect();
            page.counts =
                counts.map(|(name, count, meaning)| (heading(name), text::grouped(count), meaning)).into();
            page.total = Some(acted_on);
            page.with_override = (preview.held_back > 0).then(with_override);
            page.submit = (acted_on > 0).then(|| format!("{verb} {}", text::calls(acted_on)));
            if acted_on > 0 {
                wording.plan_all(&preview)
            } else {
                Plan { summary: "There is nothing to do.".into(), ..Plan::default() }
            }
        }
    };
    page.sentences = [summary].iter().chain(&effects).map(|sentence| Span::new("", sentence)).collect();
    page.seen = seen.map(|seen| seen.to_string()).unwrap_or_default();
    Ok(render(&Page { risks, ..page }))
}

pub(crate) async fn make(visit: Visit) -> Response {
    visit.answer("", try_to_make(&visit).await)
}

async fn try_to_make(visit: &Visit) -> Answer {
    let (parameters, shared) = (&visit.parameters, visit.shared.clone());
    let admin = visit.admin.clone().because(parameters.text("reason").trim());
    let next = match Asked::read(visit, &admin)? {
        Asked::One(change) => {
            let is_of_call = matches!(change, Change::Call(..) | Change::Outgoing(..));
            let admin =
                if is_of_call { admin.unless_changed_since(parameters.require("seen")?) } else { admin };
            change.make(&admin).await?;
            shared.note_change();
            page_of(&change, "yes")
        }
        Asked::All(bulk, wording, list) => {
            let (seen, bulk) = (
                parameters.require("seen")?,
                bulk.rate(parameters.read("rate")?.unwrap_or(Bulk::DEFAULT_RATE)),
            );
            let job = Job::new(
                &visit.access,
                format!("{} all", heading(wording.verb)),
                parameters.read("total")?.unwrap_or(0),
                list,
            );
            let next = link("job", &[("id", &job.id.to_string())]);
            if !visit.shared.jobs.start(job, bulk, seen, move || shared.note_change()) {
                return Err(Failure::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Too many bulk actions are running. Activity lists them.",
                ));
            }
            next
        }
    };
    Ok(Redirect::to(&next).into_response())
}
