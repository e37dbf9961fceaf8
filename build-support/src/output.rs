//! Writes a build's files, leaving unchanged ones untouched so that nothing is rebuilt for them.

use std::fs;
use std::path::Path;

use crate::diagnostic::{Diagnostic, Error, Place};

pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents)).map_err(
        |error| {
            let place = Place::file(path.display());
            Diagnostic::at(&place, format!("cannot be written: {error}")).into()
        },
    )
}
