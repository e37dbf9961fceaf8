//! A `postgres://` URL as a list of parameters.
//!
//! The usual URL parsers refuse what libpq allows, such as several hosts, or a port with no host.

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

/// Each parameter's name and value, in order. `text` is what follows the scheme.
pub fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let (credentials, text) = split_credentials(text).unwrap_or(("", text));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    let (hosts, ports) = split_ports(authority).context(
        "the database's URL is not valid: a port must be a number, an IPv6 address needs brackets, and a password's \
         punctuation needs percent-encoding",
    )?;

    // A part that is left out is not set, so that the environment can supply it.
    let given =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let given = given.into_iter().filter(|(_, value)| !value.is_empty());
    let given = given.map(|(name, value)| Ok((name.to_owned(), decode(value)?)));
    given.chain(query.split('&').filter(|pair| !pair.is_empty()).map(parameter)).collect()
}

/// Splits at the `@` that ends the user and password. Each driver lets a password hold some punctuation that is not
/// encoded: sqlx an `@`, libpq a `?`, and tokio-postgres a `/` too.
fn split_credentials(text: &str) -> Option<(&str, &str)> {
    let authority = text.split(['/', '?']).next()?;
    if let Some(at) = authority.rfind('@') {
        return Some((&text[..at], &text[at + 1..]));
    }
    let (before, after) = text.split_once('@')?;
    let is_in_query = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
    let is_in_database = !after.contains('/');
    let reads_as_hosts = split_ports(authority).is_some() && (is_in_query || is_in_database);
    (authority.contains(':') && !reads_as_hosts).then_some((before, after))
}

/// From `a:1,[::1]:2`, the lists `a,::1` and `1,2`.
fn split_ports(authority: &str) -> Option<(String, String)> {
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in authority.split(',') {
        let (host, port) = match server.strip_prefix('[') {
            Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, "")))?,
            None => server.split_once(':').unwrap_or((server, "")),
        };
        if !port.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        hosts.push(host);
        ports.push(port);
    }
    Some((hosts.join(","), ports.join(",")))
}

fn parameter(pair: &str) -> Result<(String, String)> {
    let (name, value) = pair
        .split_once('=')
        .context("the database's URL is not valid: each parameter must be `name=value`")?;
    let name = decode(name)?;
    // A plus is a space to sqlx, and a plus to libpq. These are forms that only sqlx's reading makes sense of.
    let is_for_sqlx = name.starts_with("options[")
        || (name == "options" && value.contains("-c+"))
        || value.contains("-BEGIN+");
    let value = if is_for_sqlx { decode(&value.replace('+', " ")) } else { decode(value) }?;
    Ok((name, value))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    Ok(decoded
        .context("the database's URL is not valid: what it percent-encodes must be UTF-8")?
        .into_owned())
}
