//! The password file, `~/.pgpass`, whose lines are `host:port:database:user:password`.

use std::{fs, path::PathBuf};

use super::{in_home, parameters::Parameters};
use crate::{redact, terminal};

/// It has no `Debug`, since it holds passwords.
#[derive(Default)]
pub struct Passfile(String);

impl Passfile {
    /// As in libpq, a file that is missing or that others can read holds no passwords.
    pub fn read(parameters: &Parameters) -> Self {
        let path = parameters.text("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
        let Some(path) = path else { return Self::default() };
        #[cfg(unix)]
        if fs::metadata(&path).is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0) {
            let name = redact::path(&path);
            terminal::note([format!(
                "warning: {name} is not used, since others have access: `chmod 600` it"
            )]);
            return Self::default();
        }
        Self(String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned())
    }

    /// The password of the first line that matches this host, port, database and user.
    pub fn find(&self, wanted: [&str; 4]) -> Option<String> {
        self.0.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
            for wanted in wanted {
                line = line.strip_prefix("*:").or_else(|| {
                    let (field, rest) = first_field(line);
                    rest.filter(|_| field == wanted)
                })?;
            }
            Some(first_field(line).0)
        })
    }
}

/// The text up to the first colon that no backslash escapes, and what follows that colon if there is one.
fn first_field(line: &str) -> (String, Option<&str>) {
    let (mut chars, mut field) = (line.chars(), String::new());
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            c => field.push(c),
        }
    }
    (field, None)
}
