//! The pages that are one table: schedules, signals, and what operators have done.

use askama::Template;
use axum::response::Response;
use onceward::admin::{Activity, ScheduleSummary, Subject};

use super::{Answer, Frame, Parameters, Visit, render};
use crate::html::{Row, Span, Table, link, row};
use crate::views::{lists, signal};

#[derive(Template)]
#[template(path = "list.html")]
struct List {
    frame: Frame,
    introduction: &'static str,
    /// Links to the bulk actions that are running.
    running: Vec<Span>,
    table: Table,
}

#[derive(Template)]
#[template(path = "signals.html")]
struct Signals<'a> {
    frame: Frame,
    /// They fill in the form, when a call's page has linked to it.
    parameters: &'a Parameters,
    table: Table,
}

pub(crate) async fn schedules(visit: Visit) -> Response {
    let with_button = |schedule: &ScheduleSummary| {
        let remove =
            Span::new("button", "Remove…").to(link("confirm", &[("do", "remove"), ("name", &schedule.name)]));
        let mut row = row(&lists::schedule(schedule));
        row.push((
            "action",
            schedule.stopped_for.filter(|_| visit.access.may_change).map(|_| remove).into_iter().collect(),
        ));
        row
    };
    let page = async {
        Ok(render(&List {
            frame: visit.frame("schedules", "Schedules"),
            introduction: "An occurrence is missed if a later one was sent in its place, after an outage. It is skipped if the last one's \
                           call was still undelivered. A schedule has stopped if no replica declares it any more.",
            running: Vec::new(),
            table: Table::new(
                visit.admin.schedules().await?.iter().map(with_button),
                "No replica has declared a schedule.",
            ),
        }))
    };
    visit.answer("schedules", page.await)
}

pub(crate) async fn signals(visit: Visit) -> Response {
    visit.answer("signals", signals_page(&visit).await)
}

async fn signals_page(visit: &Visit) -> Answer {
    let page = visit.admin.unclaimed_signals(visit.parameters.read("after")?).await?;
    let next = page.next.map(|cursor| link("signals", &[("after", &cursor.to_string())]));
    let table = Table::new(
        page.signals.iter().map(|signal| row(&lists::signal(signal))),
        "No signal has gone unread for a day.",
    );
    Ok(render(&Signals {
        frame: visit.frame("signals", "Signals"),
        parameters: &visit.parameters,
        table: table.followed_by(next),
    }))
}

pub(crate) async fn activity(visit: Visit) -> Response {
    visit.answer("activity", activity_page(&visit).await)
}

async fn activity_page(visit: &Visit) -> Answer {
    let page = visit.admin.activity(visit.parameters.read("after")?).await?;
    let next = page.next.map(|cursor| link("activity", &[("after", &cursor.to_string())]));
    let running =
        visit.shared.jobs.visible_to(&visit.access).into_iter().filter(|job| job.status().end.is_none());
    Ok(render(&List {
        frame: visit.frame("activity", "Activity"),
        introduction: "What operators have done, here or in any other way, within the retention period.",
        running: running
            .map(|job| Span::new("", &job.title).to(link("job", &[("id", &job.id.to_string())])))
            .collect(),
        table: Table::new(page.actions.iter().map(activity_row), "No operator has changed anything.")
            .followed_by(next),
    }))
}

/// The subject's title is its link, so it needs no id.
fn activity_row(activity: &Activity) -> Row {
    let title = || Span::new("", &activity.title);
    let mut row = row(&lists::activity(activity));
    row.retain(|(name, _)| *name != "id");
    for (_, cell) in row.iter_mut().filter(|(name, _)| *name == "subject") {
        *cell = vec![match activity.subject {
            Some(Subject::Call(id)) => title().to(link("call", &[("id", &id.to_string())])),
            Some(Subject::Outgoing(id)) => title().to(link("outgoing", &[("id", &id.to_string())])),
            _ => title(),
        }];
    }
    row
}
