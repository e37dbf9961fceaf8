//! PostgreSQL's other kind of connection string: `host=db user=app password='two words'`.

use anyhow::{Context, Result};

/// Each parameter's name and value, in order.
pub fn parse(mut text: &str) -> Result<Vec<(String, String)>> {
    let mut parameters = Vec::new();
    while !text.trim().is_empty() {
        let (name, value, rest) = parameter(text).context(
            "the database's connection string is not valid: it must be `name=value` pairs, with single quotes \
             around a value that has spaces",
        )?;
        parameters.push((name.to_owned(), value));
        text = rest;
    }
    Ok(parameters)
}

/// The first parameter's name and value, and the text after it.
fn parameter(text: &str) -> Option<(&str, String, &str)> {
    let (name, rest) = text.split_once('=')?;
    let (name, rest) = (name.trim(), rest.trim_start());
    if name.contains(char::is_whitespace) {
        return None;
    }
    let quoted = rest.strip_prefix('\'');
    let (mut chars, mut value) = (quoted.unwrap_or(rest).chars(), String::new());
    loop {
        match chars.next() {
            None if quoted.is_some() => return None,
            None => break,
            Some('\'') if quoted.is_some() => break,
            Some(c) if c.is_whitespace() && quoted.is_none() => break,
            Some('\\') => value.push(chars.next()?),
            Some(c) => value.push(c),
        }
    }
    Some((name, value, chars.as_str()))
}
