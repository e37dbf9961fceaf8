//! Changes a parsed file where protox is stricter than `protoc`, in ways that leave the generated
//! code as it would be.

use std::collections::HashMap;

use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};

/// In proto2, `a_1` and `a1` may share the JSON name `a1`. Gives each such field its own name, which
/// JSON parsers accept too, and says whether there were any.
pub(super) fn separate_json_names(file: &mut FileDescriptorProto) -> bool {
    fn separate(message: &mut DescriptorProto) -> bool {
        let mut counts: HashMap<String, usize> = HashMap::new();
        for field in &message.field {
            *counts.entry(json_name(field)).or_default() += 1;
        }
        let mut changed = false;
        for field in message.field.iter_mut().filter(|field| counts[&json_name(field)] > 1) {
            field.json_name.get_or_insert_with(|| field.name.clone().unwrap_or_default());
            changed = true;
        }
        message.nested_type.iter_mut().fold(changed, |changed, nested| separate(nested) | changed)
    }
    file.syntax() != "proto3"
        && file.message_type.iter_mut().fold(false, |changed, message| separate(message) | changed)
}

fn json_name(field: &FieldDescriptorProto) -> String {
    field.json_name.clone().unwrap_or_else(|| {
        let mut words = field.name().split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| {
            let (initial, rest) = word.split_at(word.len().min(1));
            name + &initial.to_ascii_uppercase() + rest
        })
    })
}

/// protox reads less of the text format than `protoc` does. This empties the braces of every option
/// that cannot be ours. Its name stays, so a misspelt one of ours is still an error.
pub(super) fn empty_foreign_options(file: &mut FileDescriptorProto) {
    macro_rules! empty {
        ($($elements:expr),+) => {$(
            for options in $elements.iter_mut().flat_map(|element| &mut element.options) {
                options.uninterpreted_option.iter_mut().for_each(empty_if_foreign);
            }
        )+};
    }
    fn enums(enums: &mut [EnumDescriptorProto]) {
        empty!(enums);
        for choices in enums {
            empty!(choices.value);
        }
    }
    fn messages(list: &mut [DescriptorProto]) {
        empty!(list);
        for message in list {
            empty!(message.field, message.extension, message.oneof_decl, message.extension_range);
            enums(&mut message.enum_type);
            messages(&mut message.nested_type);
        }
    }
    empty!(std::slice::from_mut(file), file.extension, file.service);
    enums(&mut file.enum_type);
    messages(&mut file.message_type);
    for service in &mut file.service {
        empty!(service.method);
    }
}

fn empty_if_foreign(option: &mut UninterpretedOption) {
    let Some(extension) = option.name.first().filter(|part| part.is_extension) else { return };
    // Within a package under `onceward`, ours can be written `(v1.method)`.
    let name = format!(".{}", extension.name_part.trim_start_matches('.'));
    let may_be_ours =
        [".onceward.v1.method", ".onceward.v1.service"].iter().any(|ours| ours.ends_with(&name));
    if !may_be_ours && let Some(braces) = &mut option.aggregate_value {
        braces.clear();
    }
}
