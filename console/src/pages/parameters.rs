//! The fields of a query or a form.

use std::{fmt::Display, str::FromStr};

use axum::http::StatusCode;

use super::Failure;
use crate::html::link;

#[derive(Clone, Default)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is not given.
    pub fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(given, _)| given == name).map_or("", |(_, value)| value)
    }

    /// A form sends its empty fields too, and those count as not given.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// The same, without the spaces that come along when an id is pasted.
    pub fn trimmed(&self, name: &str) -> Option<&str> {
        Some(self.text(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn read_with<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        let mistake = |error| {
            Failure::new(StatusCode::BAD_REQUEST, format!("The field \"{name}\" is not understood: {error}."))
        };
        self.trimmed(name).map(parse).transpose().map_err(mistake)
    }

    pub fn read<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.read_with(name, str::parse)
    }

    pub fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Failure> {
        self.read(name)?
            .ok_or_else(|| Failure::new(StatusCode::BAD_REQUEST, format!("The field \"{name}\" is missing.")))
    }

    /// Those of `names` that are given.
    pub fn only(&self, names: &[&'static str]) -> Vec<(&'static str, &str)> {
        names.iter().filter_map(|name| Some((*name, self.get(name)?))).collect()
    }

    /// The address of `page`, with the parameters `kept` from these and `more`.
    pub fn link(&self, page: &str, kept: &[&'static str], more: &[(&str, &str)]) -> String {
        let kept =
            self.only(kept).into_iter().filter(|(name, _)| !more.iter().any(|(other, _)| other == name));
        link(page, &kept.chain(more.iter().copied()).collect::<Vec<_>>())
    }
}
