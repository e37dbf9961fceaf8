//! PostgreSQL's connection strings, as the `onceward` program reads them: any text parses or is refused, and any password survives.

#![no_main]

#[path = "../../../cli/src/database/postgres/parameters/keywords.rs"]
mod keywords;
#[path = "../../../cli/src/database/postgres/parameters/url.rs"]
mod url;

use libfuzzer_sys::fuzz_target;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

fuzz_target!(|text: &str| {
    _ = (url::parse(text), keywords::parse(text));
    if text.is_empty() {
        return;
    }
    let expected = [("user", "app"), ("password", text), ("host", "db")]
        .map(|(name, value)| (name.into(), value.into()));
    let in_url = format!("app:{}@db", utf8_percent_encode(text, NON_ALPHANUMERIC));
    assert_eq!(url::parse(&in_url).unwrap(), expected);
    let quoted = text.replace('\\', r"\\").replace('\'', r"\'");
    assert_eq!(keywords::parse(&format!("user=app password='{quoted}' host=db")).unwrap(), expected);
});
