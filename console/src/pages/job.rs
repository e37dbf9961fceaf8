//! How far a bulk action has come.

use std::sync::Arc;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};

use super::{Failure, Frame, Visit, render};
use crate::html::{heading, link};
use crate::jobs::{End, Job, Status};
use crate::views::{change::progress_counts, text::escape, text::grouped};

#[derive(Template)]
#[template(path = "job.html")]
struct Page {
    frame: Frame,
    job: Arc<Job>,
    operator: String,
    done: u64,
    counts: Vec<(String, String, &'static str)>,
    /// Once it has ended: the stylesheet's class for how, and that in words.
    end: Option<(&'static str, String)>,
}

fn find(visit: &Visit) -> Result<Arc<Job>, Failure> {
    let id: uuid::Uuid = visit.parameters.require("id")?;
    let why = "This process knows no such bulk action. It may have restarted, or be another replica. Activity shows what was done.";
    let found = visit.shared.jobs.visible_to(&visit.access).into_iter().find(|job| job.id == id);
    found.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, why))
}

pub(crate) async fn show(visit: Visit) -> Response {
    let page = |job: Arc<Job>| {
        let Status { progress, end } = job.status();
        let counts = progress_counts(&progress);
        render(&Page {
            frame: Frame { refresh: end.is_none().into(), ..visit.frame("activity", &job.title) },
            operator: escape(&job.operator),
            done: progress.done,
            counts: counts.map(|(name, count, meaning)| (heading(name), grouped(count), meaning)).into(),
            end: end.map(|end| match end {
                End::Finished if progress.failed == 0 => ("good", "Finished.".to_owned()),
                End::Finished => ("late", "Finished, but the database failed for some calls.".to_owned()),
                End::Stopped => ("late", "Stopped. What it had done stays done.".to_owned()),
                End::Failed(error) => ("stuck", format!("It could not go on. {}", visit.explain(&error))),
            }),
            job,
        })
    };
    visit.answer("activity", find(&visit).map(page))
}

pub(crate) async fn stop(visit: Visit) -> Response {
    let stop = |job: Arc<Job>| {
        job.stop.notify_one();
        Redirect::to(&link("job", &[("id", &job.id.to_string())])).into_response()
    };
    visit.answer("activity", visit.require_right_to_change().and_then(|()| find(&visit)).map(stop))
}
