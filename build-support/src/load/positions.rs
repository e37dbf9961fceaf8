//! The line and column of each service, method and onceward option in a file, by descriptor path.

use std::collections::HashMap;

use prost_types::{FileDescriptorProto, UninterpretedOption};

use super::{OPTIONS_NUMBER, POLICY};

// Field numbers in descriptor.proto.
const FILE_SERVICE: i32 = 6;
const SERVICE_METHOD: i32 = 2;
pub(crate) const SERVICE_OPTIONS: i32 = 3;
pub(crate) const METHOD_OPTIONS: i32 = 4;
const UNINTERPRETED: i32 = 999;

#[derive(Default)]
pub(super) struct Positions(HashMap<Vec<i32>, (usize, usize)>);

impl Positions {
    pub fn of(file: &FileDescriptorProto) -> Self {
        let mut positions = HashMap::new();
        for location in file.source_code_info.iter().flat_map(|info| &info.location) {
            if let ([FILE_SERVICE, ..], &[line, column, ..]) = (&*location.path, &*location.span)
                && let (Ok(line), Ok(column)) = (usize::try_from(line), usize::try_from(column))
            {
                let path = linked(file, &location.path).unwrap_or_else(|| location.path.clone());
                positions.entry(path).or_insert((line + 1, column + 1));
            }
        }
        Self(positions)
    }

    pub fn nearest(&self, path: &[i32]) -> Option<(usize, usize)> {
        let mut prefixes = (1..=path.len()).rev().map(|length| &path[..length]);
        prefixes.find_map(|prefix| self.0.get(prefix).copied())
    }
}

/// A freshly parsed file numbers its options in the order written. Gives one of ours the path that
/// it has in a linked file: the numbers of the fields that it names.
fn linked(file: &FileDescriptorProto, path: &[i32]) -> Option<Vec<i32>> {
    let [options @ .., UNINTERPRETED, index] = path else {
        return None;
    };
    let written = match *options {
        [FILE_SERVICE, service, SERVICE_OPTIONS] => {
            &nth(&file.service, service)?.options.as_ref()?.uninterpreted_option
        }
        [FILE_SERVICE, service, SERVICE_METHOD, method, METHOD_OPTIONS] => {
            let method = nth(&nth(&file.service, service)?.method, method)?;
            &method.options.as_ref()?.uninterpreted_option
        }
        _ => return None,
    };
    Some([options, &field_numbers(nth(written, *index)?)?].concat())
}

fn field_numbers(option: &UninterpretedOption) -> Option<Vec<i32>> {
    let (extension, fields) = option.name.split_first()?;
    let extension = extension.name_part.trim_start_matches('.');
    if !matches!(extension, "onceward.v1.method" | "onceward.v1.service") {
        return None;
    }
    let mut numbers = vec![OPTIONS_NUMBER];
    let mut message = Some(POLICY.clone());
    for name in fields {
        let field = message?.get_field_by_name(&name.name_part)?;
        numbers.push(field.number().cast_signed());
        message = field.kind().as_message().cloned();
    }
    Some(numbers)
}

fn nth<T>(items: &[T], index: i32) -> Option<&T> {
    items.get(usize::try_from(index).ok()?)
}
