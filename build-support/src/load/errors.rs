//! Puts the proto compiler's errors in our form, with a fix for the ones that we know.

use std::path::Path;

use miette::Diagnostic as Report;

use super::OPTIONS_FILE;
use crate::diagnostic::{Diagnostic, Diagnostics, Error, Place};

pub(super) fn editions(place: &Place) -> Diagnostic {
    Diagnostic::at(place, "protobuf editions are not supported, because prost cannot generate them")
        .fix(r#"write this file with `syntax = "proto3";` or `syntax = "proto2";`"#)
}

/// `source` is the path and text of the file that the error is in.
pub(super) fn explain(error: &protox::Error, source: Option<(&Path, &str)>) -> Error {
    let mut diagnostics = Diagnostics::default();
    let related = error.related().into_iter().flatten();
    for report in std::iter::once(error as &dyn Report).chain(related) {
        diagnostics.push(match (source, error.file()) {
            (Some((path, text)), _) => in_source(report, path, text),
            (None, Some(name)) => Diagnostic::at(&Place::file(name), report.to_string()),
            (None, None) => Diagnostic::new(report.to_string()),
        });
    }
    diagnostics.into()
}

fn in_source(report: &dyn Report, path: &Path, text: &str) -> Diagnostic {
    let label = report.labels().and_then(Iterator::last);
    let before = label.and_then(|label| text.get(..label.offset()));
    let line_start = before.map(|before| before.rfind('\n').map_or(0, |newline| newline + 1));
    let place = Place {
        file: path.display().to_string(),
        position: before
            .zip(line_start)
            .map(|(before, start)| (before.matches('\n').count() + 1, before[start..].chars().count() + 1)),
    };
    let line = line_start.and_then(|start| text[start..].lines().next());
    let line = line.unwrap_or_default().trim_start();
    if line.starts_with("edition") && report.to_string().contains("edition") {
        return editions(&place);
    }

    let message = report.to_string();
    let fix = if message.starts_with("import ") && message.ends_with("not found") {
        Some("add the folder that this import is relative to to the include paths".to_owned())
    } else if line.contains("(onceward.") && !text.contains(OPTIONS_FILE) {
        Some(format!("add `import \"{OPTIONS_FILE}\";`"))
    } else if line.contains("(onceward.") && line.contains('{') {
        Some(r#"write one field to a line, and the error will name it: `option (onceward.v1.method).timeout = "5s";`"#.to_owned())
    } else {
        report.help().map(|help| help.to_string())
    };
    let diagnostic = Diagnostic::at(&place, message);
    match fix {
        Some(fix) => diagnostic.fix(fix),
        None => diagnostic,
    }
}
