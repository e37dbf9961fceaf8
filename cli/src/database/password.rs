//! Keeping the URL's password out of the errors of drivers and servers, which may quote part of a malformed URL.

/// `message` without the password of the connection string `url`.
pub fn strip(message: &str, url: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(url).decode_utf8_lossy();
    [url, &decoded].into_iter().flat_map(passwords).fold(message.to_owned(), hide)
}

/// The same for a `url` that could not be parsed, in which there is no telling where the password ends.
pub fn strip_unparsed(message: &str, url: &str) -> String {
    let rest = url.split_once("password").map_or("", |(_, rest)| rest);
    hide(strip(message, url), rest)
}

/// A password with an unescaped delimiter is parsed in pieces, as a host or a database perhaps, so its pieces
/// are hidden too.
fn hide(message: String, secret: &str) -> String {
    let pieces = secret.split(|c: char| !c.is_alphanumeric()).filter(|piece| piece.len() > 2);
    let secrets = [secret].into_iter().filter(|secret| !secret.is_empty()).chain(pieces);
    secrets.fold(message, |message, secret| message.replace(secret, "***"))
}

/// What stands where a password would: in `user:password@host`, and after `password=`.
fn passwords(url: &str) -> impl Iterator<Item = &str> {
    let in_authority = || Some(url.split_once("://")?.1.rsplit_once('@')?.0.split_once(':')?.1);
    let in_parameters = url.split("password").skip(1).filter_map(|rest| {
        let value = rest.trim_start().strip_prefix('=')?.trim_start();
        match value.strip_prefix('\'') {
            Some(quoted) => quoted.split('\'').next(),
            None => value.split(['&', ' ']).next(),
        }
    });
    in_authority().into_iter().chain(in_parameters)
}
