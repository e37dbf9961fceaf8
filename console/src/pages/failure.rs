//! The page that says why there is no other.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use onceward::admin::AdminError;

use super::{Frame, Visit, render};
use crate::views::text::escape;

pub(super) enum Failure {
    Plain(StatusCode, String),
    Admin(AdminError),
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Page {
    frame: Frame,
    message: String,
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        Self::Admin(error)
    }
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::Plain(status, message.into())
    }

    pub fn into_page(self, visit: &Visit, section: &'static str) -> Response {
        let (status, message) = match self {
            Self::Plain(status, message) => (status, escape(&message)),
            Self::Admin(error) => {
                let status = match error {
                    AdminError::NotFound => StatusCode::NOT_FOUND,
                    AdminError::Database(_) => StatusCode::SERVICE_UNAVAILABLE,
                    _ => StatusCode::CONFLICT,
                };
                (status, visit.explain(&error))
            }
        };
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_REQUEST => "That was not understood",
            StatusCode::SERVICE_UNAVAILABLE => "The database failed",
            _ => "Nothing was changed",
        };
        (status, render(&Page { frame: visit.frame(section, title), message })).into_response()
    }
}

impl Visit {
    /// `error` as an escaped sentence.
    pub(super) fn explain(&self, error: &AdminError) -> String {
        match error {
            AdminError::NotFound => {
                "There is no such call. It may never have committed, have expired, or have been delivered."
                    .into()
            }
            AdminError::MovedOn => "The call has moved on since you were shown it. Look at it again.".into(),
            // The database's own words may quote another tenant's values.
            AdminError::Database(_) if self.access.tenant.is_some() => {
                tracing::warn!(error = error.to_string(), "the console could not use the database");
                "The database failed or took too long. If that was during a change, the change may have been made.".into()
            }
            error => escape(&format!("{}.", sentence(&error.to_string()))),
        }
    }
}

fn sentence(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
