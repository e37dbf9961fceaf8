//! Follows a dotted path, such as `header.token`, through a request.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::diagnostic::closest;

pub(super) type Found = Result<Vec<FieldDescriptor>, Miss>;

#[derive(Clone)]
pub(super) struct Miss {
    pub why: String,
    pub fix: String,
    /// The path names no field here, as opposed to a field of the wrong sort.
    pub absent: bool,
}

impl Miss {
    pub fn unfit(field: &FieldDescriptor, what: &str, fix: &str) -> Self {
        Self { why: format!("`{}` {what}", field.full_name()), fix: fix.to_owned(), absent: false }
    }
}

pub(super) fn key(request: &MessageDescriptor, text: &str) -> Found {
    const FIX: &str = "name a singular string or bytes field, reached through singular messages";
    let path = singular(request, text, FIX)?;
    match path.last() {
        Some(last) if !matches!(last.kind(), Kind::String | Kind::Bytes) => {
            Err(Miss::unfit(last, "is neither a string nor bytes", FIX))
        }
        _ => Ok(path),
    }
}

/// A path to one value, with nothing repeated on the way.
pub(super) fn singular(request: &MessageDescriptor, text: &str, fix: &str) -> Found {
    let is_singular = |field: &FieldDescriptor| {
        if field.is_map() {
            Err(Miss::unfit(field, "is a map", fix))
        } else if field.is_list() {
            Err(Miss::unfit(field, "is repeated", fix))
        } else {
            Ok(())
        }
    };
    let path = follow(request, text, is_singular)?;
    path.last().map_or(Ok(()), is_singular)?;
    Ok(path)
}

pub(super) fn ignored(request: &MessageDescriptor, text: &str) -> Found {
    follow(request, text, |field| {
        if field.is_map() {
            Err(Miss::unfit(field, "is a map", "end the path at the map, to ignore all of it"))
        } else {
            Ok(())
        }
    })
}

fn follow(
    request: &MessageDescriptor,
    text: &str,
    may_enter: impl Fn(&FieldDescriptor) -> Result<(), Miss>,
) -> Found {
    let mut path: Vec<FieldDescriptor> = Vec::new();
    for name in text.split('.') {
        let message = match path.last() {
            None => request.clone(),
            Some(parent) => {
                may_enter(parent)?;
                let Kind::Message(message) = parent.kind() else {
                    return Err(Miss::unfit(parent, "is not a message", "end the path there"));
                };
                message
            }
        };
        path.push(message.get_field_by_name(name).ok_or_else(|| {
            let names = message.fields().map(|field| field.name().to_owned());
            Miss {
                why: format!("`{}` has no field `{name}`", message.full_name()),
                fix: match closest(name, names) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => {
                        "write one path of field names as the proto spells them, joined by dots".to_owned()
                    }
                },
                absent: true,
            }
        })?);
    }
    Ok(path)
}
