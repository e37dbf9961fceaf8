//! The message types that a service's idempotent requests can hold, for the runtime to tell which
//! encodings of a request are the same message.
//!
//! An `Any` can hold any type at all. The ones that the runtime gets to know are those of the
//! service's own package, and of every file that the service's file imports, directly or not.

use std::collections::{BTreeMap, HashSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, ServiceDescriptor};

use crate::load::is_options_support;
use crate::model::{self, Label, MessageType};

/// The `requests` and all that they can hold, in order of name. Each refers to others by their index.
pub(super) fn reachable(service: &ServiceDescriptor, requests: Vec<MessageDescriptor>) -> Vec<MessageType> {
    let mut pending = requests;
    let mut types = BTreeMap::new();
    while let Some(message) = pending.pop() {
        if types.insert(message.full_name().to_owned(), message.clone()).is_none() {
            pending.extend(message.fields().filter_map(|field| field.kind().as_message().cloned()));
            if message.full_name() == "google.protobuf.Any" {
                pending.extend(packable(service));
            }
        }
    }
    let names: Vec<_> = types.keys().map(String::as_str).collect();
    let types = types.iter().map(|(name, message)| {
        let mut fields: Vec<_> =
            message.fields().map(|field| (field.number(), kind(&field, &names), label(&field))).collect();
        fields.sort_by_key(|&(number, ..)| number);
        MessageType { name: name.clone(), fields }
    });
    types.collect()
}

fn packable(service: &ServiceDescriptor) -> Vec<MessageDescriptor> {
    let (mut imported, mut pending) = (HashSet::new(), vec![service.parent_file()]);
    while let Some(file) = pending.pop() {
        if !is_options_support(&file) && imported.insert(file.name().to_owned()) {
            pending.extend(file.dependencies());
        }
    }
    let in_reach = |message: &MessageDescriptor| {
        message.package_name() == service.package_name() || imported.contains(message.parent_file().name())
    };
    service.parent_pool().all_messages().filter(in_reach).collect()
}

fn kind(field: &FieldDescriptor, names: &[&str]) -> model::Kind {
    match field.kind() {
        Kind::Bool => model::Kind::Bool,
        Kind::Int32 | Kind::Enum(_) => model::Kind::Int32,
        Kind::Uint32 | Kind::Sint32 => model::Kind::Uint32,
        Kind::Int64 | Kind::Uint64 | Kind::Sint64 => model::Kind::Int64,
        Kind::Fixed32 | Kind::Sfixed32 | Kind::Float => model::Kind::Fixed32,
        Kind::Fixed64 | Kind::Sfixed64 | Kind::Double => model::Kind::Fixed64,
        Kind::String | Kind::Bytes => model::Kind::Bytes,
        Kind::Message(message) => {
            let index = names.binary_search(&message.full_name()).expect("every field's type was collected");
            if field.is_group() { model::Kind::Group(index) } else { model::Kind::Message(index) }
        }
    }
}

fn label(field: &FieldDescriptor) -> Label {
    // proto3's `optional` is a oneof of one, which no other member can replace.
    let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic());
    if let Some(lowest) = oneof.and_then(|oneof| oneof.fields().map(|member| member.number()).min()) {
        Label::Oneof(lowest)
    } else if field.is_map() {
        Label::Map
    } else if field.is_list() {
        if field.is_packed() { Label::Packed } else { Label::Repeated }
    } else if field.supports_presence() && !field.parent_message().is_map_entry() {
        Label::Optional
    } else {
        Label::Implicit
    }
}
