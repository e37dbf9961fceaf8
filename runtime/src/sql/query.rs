//! A statement with named parameters, and the values that go in and come out.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

#[derive(Debug)]
pub struct Statement {
    /// Stretches of SQL, each followed by the name of a parameter, or by none at the end.
    pieces: Vec<(String, Option<String>)>,
    /// Empty if the statement is run for its count of rows.
    pub(super) columns: &'static [Column],
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Column {
    Int,
    Text,
    Blob,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Int(i64),
    Text(String),
    Blob(Bytes),
    /// The NULL of a blob column. SQL cannot be left to make it out of an empty blob: MySQL may compare two parameters
    /// as text, in which bytes that are not UTF-8 can equal `''`.
    NoBlob,
    /// The items of an `IN (..)`. There is at least one.
    List(Vec<Value>),
}

pub(super) type Row = Vec<Option<Value>>;

/// Reads a row's columns in order. NULL, or a column that the row lacks, reads as `None` or as empty.
pub(super) struct Fields(std::vec::IntoIter<Option<Value>>);

impl Fields {
    pub fn of(row: Row) -> Self {
        Self(row.into_iter())
    }

    pub fn int(&mut self) -> Option<i64> {
        if let Value::Int(number) = self.0.next()?? { Some(number) } else { None }
    }

    pub fn count(&mut self) -> u32 {
        self.int().unwrap_or(0).max(0).try_into().unwrap_or(u32::MAX)
    }

    /// Milliseconds. A negative number reads as zero.
    pub fn duration(&mut self) -> Option<Duration> {
        self.int().map(|millis| Duration::from_millis(millis.max(0).unsigned_abs()))
    }

    pub fn text(&mut self) -> String {
        if let Some(Some(Value::Text(text))) = self.0.next() { text } else { String::new() }
    }

    pub fn blob(&mut self) -> Option<Bytes> {
        if let Value::Blob(bytes) = self.0.next()?? { Some(bytes) } else { None }
    }

    pub fn id<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.blob()?.as_ref().try_into().ok()
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub(super) statement: Arc<Statement>,
    values: Vec<Value>,
}

impl Statement {
    /// In `sql`, `$name` is a parameter and `{schema}` goes before a table. The schema is a user's
    /// text, so it is put in after the parameters are found.
    pub(super) fn new(sql: &str, schema: &str, columns: &'static [Column]) -> Arc<Self> {
        let (mut pieces, mut rest) = (Vec::new(), sql);
        while let Some((before, after)) = rest.split_once('$') {
            let end = after.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(after.len());
            pieces.push((before.replace("{schema}", schema), Some(after[..end].to_owned())));
            rest = &after[end..];
        }
        pieces.push((rest.replace("{schema}", schema), None));
        Arc::new(Self { pieces, columns })
    }

    pub(super) fn bind(self: &Arc<Self>, value: impl Fn(&str) -> Value) -> Query {
        let values = self.pieces.iter().filter_map(|(_, name)| name.as_deref()).map(value).collect();
        Query { statement: self.clone(), values }
    }

    /// Takes each parameter from `values`, by name.
    pub(super) fn with(self: &Arc<Self>, values: &[(&str, Value)]) -> Query {
        self.bind(|name| named(values, name))
    }

    /// For a statement with no parameters.
    pub(super) fn unbound(self: &Arc<Self>) -> Query {
        self.bind(|name| unreachable!("no value for ${name}"))
    }
}

impl Query {
    /// The value of the parameter called `name`.
    pub(super) fn value(&self, name: &str) -> Option<&Value> {
        self.names().zip(&self.values).find_map(|(other, value)| (other == Some(name)).then_some(value))
    }

    /// The name of the parameter that follows each of [`pieces`](Self::pieces).
    pub(super) fn names(&self) -> impl Iterator<Item = Option<&str>> {
        self.statement.pieces.iter().map(|(_, name)| name.as_deref())
    }

    /// Each stretch of SQL, with the values that follow it: one, a list, or none at the end.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.statement.pieces.iter().enumerate().map(|(index, (sql, _))| match self.values.get(index) {
            Some(Value::List(items)) => (&**sql, &**items),
            single => (&**sql, single.map_or(&[][..], std::slice::from_ref)),
        })
    }
}

pub(super) fn named(values: &[(&str, Value)], name: &str) -> Value {
    values.iter().find(|(other, _)| *other == name).expect("a value for each parameter").1.clone()
}

impl Value {
    pub(super) fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    pub(super) fn blob(bytes: &[u8]) -> Self {
        Self::Blob(Bytes::copy_from_slice(bytes))
    }

    /// Repeats the last blob up to a power of two, so that only a few statements need to be prepared.
    pub(super) fn list(blobs: &[impl AsRef<[u8]>]) -> Self {
        let padded =
            blobs.iter().chain(blobs.last().into_iter().cycle()).take(blobs.len().next_power_of_two());
        Self::List(padded.map(|blob| Self::blob(blob.as_ref())).collect())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn millis(duration: Duration) -> Self {
        Self::Int(duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX))
    }
}
