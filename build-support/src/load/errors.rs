//! Puts the proto compiler's errors in our form, with a fix for the ones that we know.

use std::path::Path;

use miette::Diagnostic as Report;
use prost_reflect::{DynamicMessage, Kind};

use super::{OPTIONS_FILE, POLICY};
use crate::diagnostic::{Diagnostic, Diagnostics, Error, Place, closest};

pub(super) const USE_PROTOC: &str = "if `protoc` accepts this file, have it or `buf build` write a descriptor set, and \
                                     give that to `compile_descriptor_set`";

/// The line and column that follow `text`.
pub(super) fn position_after(text: &str) -> (usize, usize) {
    (text.matches('\n').count() + 1, text.chars().rev().take_while(|&c| c != '\n').count() + 1)
}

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
            (None, Some(name)) if is_missing_import(report) => Diagnostic::at(
                &Place::file(name),
                report.to_string(),
            )
            .fix(
                "write the descriptor set with its imports: `protoc --include_imports`, or plain `buf build`",
            ),
            (None, Some(name)) if report.to_string().contains("JSON name") => {
                Diagnostic::at(&Place::file(name), report.to_string())
                    .fix("give one of the two fields a `json_name` of its own, or build from source with `compile_protos`")
            }
            (None, Some(name)) => Diagnostic::at(&Place::file(name), report.to_string()),
            (None, None) => Diagnostic::new(report.to_string()),
        });
    }
    diagnostics.into()
}

fn is_missing_import(report: &dyn Report) -> bool {
    let message = report.to_string();
    message.starts_with("import ") && message.ends_with("not found")
}

fn in_source(report: &dyn Report, path: &Path, text: &str) -> Diagnostic {
    let label = report.labels().and_then(Iterator::last);
    let split = label.and_then(|label| text.split_at_checked(label.offset()));
    let position = split.map(|(before, _)| position_after(before));
    let place = Place { file: path.display().to_string(), position };
    let statement = split.and_then(|(_, rest)| rest.split(';').next()).unwrap_or_default();
    let message = report.to_string();
    if statement.starts_with("edition") && message.contains("edition") {
        return editions(&place);
    }

    let fix = if is_missing_import(report) {
        Some("add the folder that this import is relative to to the include paths".to_owned())
    } else if let Some((extension, rest)) = our_option(statement) {
        Some(option_fix(&message, text, extension, rest))
    } else {
        let is_option =
            statement.starts_with("option") || statement.starts_with('(') || message.contains("option '");
        report.help().map(|help| help.to_string()).or_else(|| is_option.then(|| USE_PROTOC.to_owned()))
    };
    let diagnostic = Diagnostic::at(&place, message);
    match fix {
        Some(fix) => diagnostic.fix(fix),
        None => diagnostic,
    }
}

/// Splits `option (onceward.v1.method).timeout = 5` at its closing bracket.
fn our_option(statement: &str) -> Option<(&str, &str)> {
    let (extension, rest) =
        statement.strip_prefix("option")?.trim_start().strip_prefix('(')?.split_once(')')?;
    let extension = extension.trim().trim_start_matches('.');
    extension.starts_with("onceward.").then_some((extension, rest))
}

fn option_fix(message: &str, text: &str, extension: &str, rest: &str) -> String {
    let (path, value) = rest.split_once('=').unwrap_or((rest, ""));
    if !text.contains(OPTIONS_FILE) {
        return format!("add `import \"{OPTIONS_FILE}\";`");
    } else if message.contains("already been set") {
        return "remove one of the two".to_owned();
    } else if !matches!(extension, "onceward.v1.method" | "onceward.v1.service")
        || message.contains("extends")
    {
        return "write `(onceward.v1.method)` inside an rpc's braces, and `(onceward.v1.service)` outside them".to_owned();
    }

    let mut kind = Kind::Message(POLICY.clone());
    for name in path.trim().split('.').skip(1) {
        let Kind::Message(parent) = &kind else { break };
        let Some(field) = parent.get_field_by_name(name) else {
            let names: Vec<_> = parent.fields().map(|field| field.name().to_owned()).collect();
            return match closest(name, &names) {
                Some(name) => format!("did you mean `{name}`?"),
                None => format!("choose from {}", names.join(", ")),
            };
        };
        kind = field.kind();
    }
    match kind {
        Kind::Message(message) => {
            let fields = value.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            match fields.map(|fields| DynamicMessage::parse_text_format(message, fields)) {
                Some(Err(error)) => format!("correct what is in the braces: {error}"),
                _ => r#"write one field to an option, as in `option (onceward.v1.method).dedup.ttl = "1h";`"#
                    .into(),
            }
        }
        Kind::Enum(choices) => {
            let names: Vec<_> = choices.values().skip(1).map(|value| value.name().to_owned()).collect();
            format!("choose, without quotes, from {}", names.join(", "))
        }
        Kind::Bool => "write true or false, without quotes".into(),
        Kind::String => r#"write a string in quotes; a duration has a unit, as in "5s""#.into(),
        Kind::Double => "write a number, without quotes".into(),
        _ => "write a positive whole number, without quotes".into(),
    }
}
