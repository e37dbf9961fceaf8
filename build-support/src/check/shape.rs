//! Works out where in a request its maps, its key and its ignored fields are. Stored fingerprints
//! hold a digest of the result, so the same proto must give the same shapes in every release.
//!
//! Each message type has one shape, so recursion is a cycle of indices. The messages along an
//! excluded path get copies, since the same type elsewhere in the request keeps all its fields.

use std::collections::{HashMap, HashSet};

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};

use crate::model::{Field, Shape};

/// The message types that hold a map, at any depth.
pub(super) struct MapHolders(HashSet<String>);

impl MapHolders {
    pub fn of(pool: &DescriptorPool) -> Self {
        let messages: Vec<_> = pool.all_messages().collect();
        let mut parents: HashMap<String, Vec<&str>> = HashMap::new();
        let mut pending = Vec::new();
        for message in &messages {
            for field in message.fields() {
                if field.is_map() {
                    pending.push(message.full_name());
                } else if let Kind::Message(child) = field.kind() {
                    let parents = parents.entry(child.full_name().to_owned()).or_default();
                    parents.push(message.full_name());
                }
            }
        }
        let mut holders = HashSet::new();
        while let Some(name) = pending.pop() {
            holders.insert(name.to_owned());
            pending.extend(parents.remove(name).into_iter().flatten());
        }
        Self(holders)
    }
}

/// One service's table of shapes.
pub(super) struct Shapes<'a> {
    map_holders: &'a MapHolders,
    table: Vec<Shape>,
    by_type: HashMap<String, usize>,
    by_content: HashMap<Shape, usize>,
    /// Types that have an index and no shape yet.
    pending: Vec<(usize, MessageDescriptor)>,
}

impl<'a> Shapes<'a> {
    pub fn new(map_holders: &'a MapHolders) -> Self {
        Self {
            map_holders,
            table: Vec::new(),
            by_type: HashMap::new(),
            by_content: HashMap::new(),
            pending: Vec::new(),
        }
    }

    pub fn request(&mut self, request: &MessageDescriptor, excluded: &[Vec<FieldDescriptor>]) -> usize {
        let excluded: Vec<_> = excluded.iter().map(Vec::as_slice).collect();
        self.copy(request, &excluded)
    }

    pub fn finish(mut self) -> Vec<Shape> {
        while let Some((index, message)) = self.pending.pop() {
            self.table[index] = self.shape(&message, &[]);
        }
        self.table
    }

    fn copy(&mut self, message: &MessageDescriptor, excluded: &[&[FieldDescriptor]]) -> usize {
        let shape = self.shape(message, excluded);
        *self.by_content.entry(shape).or_insert_with_key(|shape| {
            self.table.push(shape.clone());
            self.table.len() - 1
        })
    }

    fn shape(&mut self, message: &MessageDescriptor, excluded: &[&[FieldDescriptor]]) -> Shape {
        let fields = message.fields();
        let mut shape: Shape =
            fields.filter_map(|field| Some((field.number(), self.field(&field, excluded)?))).collect();
        shape.sort_by_key(|&(number, _)| number);
        shape
    }

    fn field(&mut self, field: &FieldDescriptor, excluded: &[&[FieldDescriptor]]) -> Option<Field> {
        let below = excluded.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(field)));
        let below: Vec<_> = below.collect();
        if below.iter().any(|rest| rest.is_empty()) {
            return Some(Field::Excluded);
        }
        let Kind::Message(message) = field.kind() else {
            return None;
        };
        if field.is_map() {
            let value = message.map_entry_value_field().kind();
            Some(Field::Map(value.as_message().and_then(|value| self.of_type(value))))
        } else if below.is_empty() {
            self.of_type(&message).map(Field::Message)
        } else if field.is_list() {
            Some(Field::Message(self.copy(&message, &below)))
        } else {
            Some(Field::Parent(self.copy(&message, &below)))
        }
    }

    fn of_type(&mut self, message: &MessageDescriptor) -> Option<usize> {
        let name = self.map_holders.0.get(message.full_name())?;
        Some(*self.by_type.entry(name.clone()).or_insert_with(|| {
            self.pending.push((self.table.len(), message.clone()));
            self.table.push(Shape::new());
            self.table.len() - 1
        }))
    }
}
