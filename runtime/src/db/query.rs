//! Making a statement out of whole SQL and typed parameters.

use std::{cell::RefCell, fmt, marker::PhantomData, time::Duration};

use bytes::Bytes;

use super::{Column, Engine, FromRow};
use crate::format::{RecordState, Time};
use crate::store::Owner;

/// Makes a [`Query`] for the [`Sql`] that it is given first.
///
/// ```ignore
/// query! { sql, "DELETE FROM {schema}onceward_steps WHERE record_id = {id} AND created_at < {now}", id = key.id() }
/// query! { sql, { Postgres | Sqlite => "..", Mysql => "..", }, id = key.id() }
/// ```
///
/// `{schema}` goes before a table, and `{now}` is the statement's time in Unix milliseconds. Every other name is a
/// [`Parameter`], and one that is not given does not compile. The text is a literal, so no value can become SQL.
///
/// One text serves PostgreSQL and [Citus](super::citus). There a parameter named `tenant` is cast to the type of that column, and
/// what is in a `/*citus ..*/` comment is part of the statement. Where that is not enough, `Citus => ".."` goes before the engines.
///
/// SQLite has one writer and no row locks, so there a closing `FOR UPDATE` or `FOR UPDATE SKIP LOCKED` is left out.
macro_rules! query {
    (@choose $sql:expr, $parameters:tt, Citus => $text:literal, $($others:tt)+) => {
        if $sql.is_distributed() { query!(@format $sql, $text, $parameters) } else { query!(@choose $sql, $parameters, $($others)+) }
    };
    (@choose $sql:expr, $parameters:tt, $($($engine:ident)|+ => $text:literal,)+) => {
        match $sql.engine {
            $($($crate::db::Engine::$engine)|+ => $crate::db::query!(@format $sql, $text, $parameters),)+
        }
    };
    (@format $sql:expr, $text:literal, [$(, $name:ident = $value:expr)* $(,)?]) => {{
        let values = std::cell::RefCell::default();
        // `format!` refuses an argument that it does not use, so each is named once more, to print nothing.
        let text = format!(
            concat!($text, "{schema:.0}{now:.0}" $(, "{", stringify!($name), ":.0}")*),
            schema = $sql.schema,
            now = $sql.engine.now(),
            $($name = $crate::db::query::Placeholder(&$value, &values, stringify!($name), &$sql),)*
        );
        #[cfg(feature = "citus")]
        let text = $sql.uncomment_for_citus(text);
        $crate::db::Query::new($sql.engine, text, values.into_inner())
    }};
    ($sql:expr, $text:literal $($parameters:tt)*) => { $crate::db::query!(@format $sql, $text, [$($parameters)*]) };
    ($sql:expr, { $($texts:tt)+ } $($parameters:tt)*) => { $crate::db::query!(@choose $sql, [$($parameters)*], $($texts)+) };
}
pub(crate) use query;

/// What the text of a statement depends on.
pub(crate) struct Sql {
    pub engine: Engine,
    /// What goes before a table's name: nothing, or the schema's quoted name and a dot.
    pub schema: String,
    /// Present if our tables are distributed.
    #[cfg(feature = "citus")]
    pub citus: Option<super::citus::Citus>,
}

#[cfg(any(feature = "steps", feature = "outbox"))]
impl Sql {
    #[cfg_attr(not(feature = "citus"), expect(clippy::unused_self))]
    pub fn is_distributed(&self) -> bool {
        #[cfg(feature = "citus")]
        return self.citus.is_some();
        #[cfg(not(feature = "citus"))]
        false
    }
}

#[cfg(test)]
impl Sql {
    pub fn of(engine: Engine, schema: &str) -> Self {
        Self {
            engine,
            schema: schema.to_owned(),
            #[cfg(feature = "citus")]
            citus: None,
        }
    }
}

/// A statement whose rows are each an `R`. With `()`, it is run for its count of rows.
pub(crate) struct Query<R = ()> {
    pub(super) statement: Statement,
    rows: PhantomData<fn() -> R>,
}

#[cfg(feature = "outbox")]
impl<R> Clone for Query<R> {
    fn clone(&self) -> Self {
        Self { statement: self.statement.clone(), rows: PhantomData }
    }
}

/// A query as a driver takes it.
#[derive(Clone, Debug)]
pub struct Statement {
    /// A NUL stands for each value. No SQL or schema has one of its own.
    text: String,
    pub(super) values: Vec<Value>,
    pub(super) columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Int(i64),
    Text(String),
    /// Bytes of our own making.
    Id(Bytes),
    /// Bytes that may be users' data, and so never go in the text of a statement.
    Blob(Bytes),
    /// SQL cannot be left to make a NULL by comparing two parameters. MySQL may compare them as text, in which bytes that
    /// are not UTF-8 can equal `''`.
    Null(Column),
}

impl<R: FromRow> Query<R> {
    pub fn new(engine: Engine, mut text: String, values: Vec<Value>) -> Self {
        if engine == Engine::Sqlite {
            text.truncate(text.trim_end_matches(" SKIP LOCKED").trim_end_matches(" FOR UPDATE").len());
        }
        let mut columns = Vec::new();
        R::columns(&mut columns);
        Self { statement: Statement { text, values, columns }, rows: PhantomData }
    }

    /// For SQL with no parameters.
    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Engine::Postgres, text.into(), Vec::new())
    }
}

impl Statement {
    /// Each stretch of SQL, with the value that follows it. None follows the last.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (&str, Option<&Value>)> {
        self.text.split('\0').zip(self.values.iter().map(Some).chain([None]))
    }
}

/// What [`query!`] can take for a name in its text.
pub(crate) trait Parameter {
    /// Writes its place in the text, and adds its values.
    fn write(&self, text: &mut fmt::Formatter<'_>, values: &mut Vec<Value>) -> fmt::Result;
}

/// Has `format!` write a [`Parameter`], given the values so far and its name.
pub(crate) struct Placeholder<'a>(
    pub &'a dyn Parameter,
    pub &'a RefCell<Vec<Value>>,
    pub &'a str,
    pub &'a Sql,
);

impl fmt::Display for Placeholder<'_> {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "citus")]
        if let (Self(tenant, values, "tenant", Sql { citus: Some(citus), .. }), None) =
            (self, text.precision())
        {
            return citus.tenant_type.write(*tenant, text, &mut values.borrow_mut());
        }
        if text.precision() == Some(0) { Ok(()) } else { self.0.write(text, &mut self.1.borrow_mut()) }
    }
}

macro_rules! parameters {
    ($($type:ty => |$it:ident| $value:expr,)*) => {$(
        impl Parameter for $type {
            fn write(&self, text: &mut fmt::Formatter<'_>, values: &mut Vec<Value>) -> fmt::Result {
                let $it = self;
                values.push($value);
                text.write_str("\0")
            }
        }
    )*};
}

parameters! {
    i64 => |number| Value::Int(*number),
    u32 => |number| Value::Int((*number).into()),
    usize => |number| Value::Int((*number).try_into().unwrap_or(i64::MAX)),
    bool => |flag| Value::Int((*flag).into()),
    Time => |time| Value::Int(time.0),
    Duration => |duration| Value::Int((Time(0) + *duration).0),
    Option<Time> => |time| time.map_or(Value::Null(Column::Int), |time| Value::Int(time.0)),
    Option<Duration> => |wait| wait.map_or(Value::Null(Column::Int), |wait| Value::Int((Time(0) + wait).0)),
    &str => |text| Value::Text((*text).to_owned()),
    String => |text| Value::Text(text.clone()),
    RecordState => |state| Value::Text(state.as_str().to_owned()),
    Owner => |owner| Value::Id(Bytes::copy_from_slice(owner.as_bytes())),
    [u8; 16] => |id| Value::Id(Bytes::copy_from_slice(id)),
    [u8; 32] => |id| Value::Id(Bytes::copy_from_slice(id)),
    Option<[u8; 16]> => |id| id.map_or(Value::Null(Column::Blob), |id| Value::Id(id.to_vec().into())),
    Option<[u8; 32]> => |id| id.map_or(Value::Null(Column::Blob), |id| Value::Id(id.to_vec().into())),
    Bytes => |bytes| Value::Blob(bytes.clone()),
    Option<Bytes> => |bytes| bytes.clone().map_or(Value::Null(Column::Blob), Value::Blob),
}

/// The result of a step. One of a type that can hold nothing is none of the users' data, and so can go in a script's text.
#[cfg(feature = "steps")]
pub(crate) struct Payload {
    pub bytes: Bytes,
    pub has_data: bool,
}

#[cfg(feature = "steps")]
parameters! {
    Payload => |payload| (if payload.has_data { Value::Blob } else { Value::Id })(payload.bytes.clone()),
}

/// The names of a [`row!`](super::row)'s fields, as a list of columns.
pub(crate) struct Columns(pub &'static str);

impl Parameter for Columns {
    fn write(&self, text: &mut fmt::Formatter<'_>, _: &mut Vec<Value>) -> fmt::Result {
        text.write_str(self.0)
    }
}

/// A number in the text of a statement, for where PostgreSQL takes no `bigint`.
#[cfg(feature = "admin")]
pub(crate) struct Literal(pub usize);

#[cfg(feature = "admin")]
impl Parameter for Literal {
    fn write(&self, text: &mut fmt::Formatter<'_>, _: &mut Vec<Value>) -> fmt::Result {
        write!(text, "{}", self.0)
    }
}

/// The items of an `IN (..)`, of which there is at least one. The last is repeated up to a power of two, so that only a few
/// statements need to be prepared.
#[cfg(feature = "outbox")]
impl<T: Parameter> Parameter for &[T] {
    fn write(&self, text: &mut fmt::Formatter<'_>, values: &mut Vec<Value>) -> fmt::Result {
        for index in 0..self.len().next_power_of_two() {
            text.write_str(if index == 0 { "" } else { "," })?;
            self[index.min(self.len() - 1)].write(text, values)?;
        }
        Ok(())
    }
}

/// A whole statement within another, such as a subquery.
impl<R> Parameter for Query<R> {
    fn write(&self, text: &mut fmt::Formatter<'_>, values: &mut Vec<Value>) -> fmt::Result {
        values.extend_from_slice(&self.statement.values);
        text.write_str(&self.statement.text)
    }
}

/// The condition that each of `conditions` holds. A search has only those that are set, so that the planner sees which index fits.
#[cfg(feature = "admin")]
pub(crate) fn all_of(sql: &Sql, conditions: impl IntoIterator<Item = Option<Query>>) -> Query {
    let and = |all: Query, one: Query| query! { sql, "{all} AND ({one})", all = all, one = one };
    conditions.into_iter().flatten().fold(Query::plain("1 = 1"), and)
}

/// The condition that `column` holds just this text. On MySQL every collation ignores trailing spaces, so lengths are compared too.
#[cfg(feature = "admin")]
pub(crate) fn has_text(sql: &Sql, column: &'static str, text: &str) -> Query {
    // No column can hold it, and PostgreSQL would refuse the parameter.
    if text.contains('\0') {
        return Query::plain("1 = 0");
    }
    #[cfg(feature = "citus")]
    if let Some(citus) = sql.citus.as_ref().filter(|_| column.ends_with("tenant")) {
        let is_equal = query! { sql, "{column} = {tenant}", column = Columns(column), tenant = text };
        return if citus.tenant_type.admits(text) { is_equal } else { Query::plain("1 = 0") };
    }
    query! { sql, "{column} = {text} AND length({column}) = length({text})", column = Columns(column), text = text }
}

#[cfg(test)]
impl<R> Query<R> {
    /// The text, with a question mark for each value.
    pub fn text(&self) -> String {
        self.statement.text.replace('\0', "?")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_value_nor_the_schema_is_read_as_part_of_the_statement() {
        let lock = |engine| -> Query {
            let sql = Sql::of(engine, "\"{name} $1\".");
            query! { sql, "SELECT {count} FROM {schema}t WHERE a = {name} OR b = {name} FOR UPDATE", name = "' --", count = 7_u32 }
        };
        assert_eq!(
            lock(Engine::Postgres).text(),
            "SELECT ? FROM \"{name} $1\".t WHERE a = ? OR b = ? FOR UPDATE"
        );
        assert_eq!(lock(Engine::Sqlite).text(), "SELECT ? FROM \"{name} $1\".t WHERE a = ? OR b = ?");
        let name = || Value::Text("' --".to_owned());
        assert_eq!(lock(Engine::Mysql).statement.values, [Value::Int(7), name(), name()]);
    }
}
