//! The password file, `~/.pgpass`.

mod text;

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
        text::find(&self.0, wanted)
    }
}
