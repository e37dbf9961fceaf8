//! Reading a statement's rows as Rust values.

use std::{time::Duration, vec::IntoIter};

use bytes::Bytes;

use super::Value;
use crate::format::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Int,
    Text,
    Blob,
}

/// A row as a driver gives it. `None` is NULL.
pub(crate) type Row = Vec<Option<Value>>;

/// One column or several, in order. A type that is not an `Option` reads NULL as its default.
pub(crate) trait FromRow {
    /// Adds the type of each of its columns, for the driver to decode them by.
    fn columns(all: &mut Vec<Column>);

    fn read(row: &mut IntoIter<Option<Value>>) -> Self;
}

macro_rules! columns {
    ($($type:ty: $kind:ident($it:ident) => $value:expr,)*) => {$(
        impl FromRow for Option<$type> {
            fn columns(all: &mut Vec<Column>) {
                all.push(Column::$kind);
            }

            fn read(row: &mut IntoIter<Option<Value>>) -> Self {
                if let Value::$kind($it) = row.next()?? { $value } else { None }
            }
        }

        impl FromRow for $type {
            fn columns(all: &mut Vec<Column>) {
                all.push(Column::$kind);
            }

            fn read(row: &mut IntoIter<Option<Value>>) -> Self {
                Option::<Self>::read(row).unwrap_or_default()
            }
        }
    )*};
}

columns! {
    i64: Int(number) => Some(number),
    u32: Int(number) => Some(number.max(0).try_into().unwrap_or(u32::MAX)),
    bool: Int(number) => Some(number > 0),
    Time: Int(millis) => Some(Time(millis)),
    Duration: Int(millis) => Some(Time(millis).since(Time(0))),
    String: Text(text) => Some(text),
    Bytes: Blob(bytes) => Some(bytes),
    [u8; 16]: Blob(id) => id.as_ref().try_into().ok(),
    [u8; 32]: Blob(id) => id.as_ref().try_into().ok(),
}

macro_rules! tuples {
    ($(($($part:ident),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "one of them is `()`")]
        impl<$($part: FromRow),*> FromRow for ($($part,)*) {
            fn columns(all: &mut Vec<Column>) {
                $($part::columns(all);)*
            }

            fn read(row: &mut IntoIter<Option<Value>>) -> Self {
                ($($part::read(row),)*)
            }
        }
    )*};
}

tuples!(()(A, B)(A, B, C)(A, B, C, D));

/// Defines a struct whose fields are a row's columns. Its `COLUMNS` are their names, for a statement to select.
macro_rules! row {
    (@column tenant) => { "tenant/*citus ::text*/" };
    (@column $name:ident) => { stringify!($name) };
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $(#[$first_meta:meta])* $first:ident: $first_type:ty, $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Default)]
        $vis struct $name { $(#[$first_meta])* pub $first: $first_type, $($(#[$field_meta])* pub $field: $type,)* }

        impl $name {
            #[allow(dead_code, reason = "some statements work their columns out")]
            pub const COLUMNS: $crate::db::query::Columns =
                $crate::db::query::Columns(concat!(stringify!($first) $(, ", ", $crate::db::row!(@column $field))*));
        }

        impl $crate::db::row::FromRow for $name {
            fn columns(all: &mut Vec<$crate::db::row::Column>) {
                <$first_type>::columns(all);
                $(<$type>::columns(all);)*
            }

            fn read(row: &mut std::vec::IntoIter<Option<$crate::db::query::Value>>) -> Self {
                Self { $first: <$first_type>::read(row), $($field: <$type>::read(row),)* }
            }
        }
    };
}
pub(crate) use row;
