//! The text of a service file, in which `[service]` heads that service's lines of `name=value`.

use anyhow::{Result, bail};

/// The parameters of `service`, or `None` if the text does not define it.
pub fn find(
    text: &str,
    service: &str,
    is_parameter: impl Fn(&str) -> bool,
) -> Result<Option<Vec<(String, String)>>> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let header = format!("[{service}]");
    if !lines.any(|(_, line)| line.starts_with(&header)) {
        return Ok(None);
    }
    let section = lines.take_while(|(_, line)| !line.starts_with('['));
    // The line may hold a password, so an error gives only its number.
    let parameters = section.map(|(number, line)| match line.split_once('=') {
        _ if line.starts_with("ldap") => {
            bail!("line {number} needs LDAP, which this program lacks: write the parameters out")
        }
        Some((key, value)) if key != "service" && is_parameter(key) => Ok((key.to_owned(), value.to_owned())),
        _ => bail!("line {number} must be `name=value`, for a parameter of libpq other than `service`"),
    });
    parameters.collect::<Result<_>>().map(Some)
}
