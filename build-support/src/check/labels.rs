//! The rules for `dedup.labels`.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::Check;
use super::path::{self, Found, Miss};
use crate::model::{LabelField, Mode};

const OPTION: &str = "dedup.labels";
const LONGEST_NAME: usize = 64;

impl Check<'_> {
    pub(super) fn labels(&mut self, mode: Mode) -> Vec<LabelField> {
        let Some(setting) = self.policy.get(OPTION) else { return Vec::new() };
        if mode == Mode::BestEffort && setting.texts().next().is_some() {
            let why = "MODE_BEST_EFFORT keeps no record that an operator could find";
            self.rule_out(Some(setting), "mode", why, "choose another `mode`, or remove this");
            return Vec::new();
        }
        let request = self.method.input();
        let label = |text: &str| {
            let path = self.found(setting, text, find(&request, text))?;
            let type_name = type_name(path.last()?)?;
            Some(LabelField {
                name: text.to_owned(),
                path: path.iter().map(FieldDescriptor::number).collect(),
                type_name,
            })
        };
        setting.texts().filter_map(label).collect()
    }
}

fn find(request: &MessageDescriptor, text: &str) -> Found {
    const FIX: &str =
        "name a singular string, int32, int64, uint32 or uint64, or call `onceward::label` in the handler";
    let path = path::singular(request, text, FIX)?;
    let is_secret = |field: &&FieldDescriptor| {
        field.options().get_field_by_name("debug_redact").is_some_and(|value| value.as_bool() == Some(true))
    };
    match (path.iter().find(is_secret), path.last()) {
        (Some(secret), _) => Err(Miss::unfit(
            secret,
            "is marked `debug_redact`, and operators can read a label",
            "name another field",
        )),
        (_, Some(last)) if type_name(last).is_none() => {
            Err(Miss::unfit(last, "is of a type that a label cannot have", FIX))
        }
        (_, Some(last)) if text.len() > LONGEST_NAME => Err(Miss::unfit(
            last,
            "has a path of over 64 characters",
            "call `onceward::label` in the handler, with a shorter name",
        )),
        _ => Ok(path),
    }
}

fn type_name(field: &FieldDescriptor) -> Option<&'static str> {
    Some(match field.kind() {
        Kind::String => "String",
        Kind::Int32 => "Int32",
        Kind::Int64 => "Int64",
        Kind::Uint32 => "Uint32",
        Kind::Uint64 => "Uint64",
        _ => return None,
    })
}
