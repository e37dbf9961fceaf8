//! Decoding stored requests and replies to JSON, given the service's descriptor set.
//!
//! Bytes that cannot be decoded are never printed, since nothing then says which of them are secret.

mod json;
mod redaction;

use anyhow::{Context, Result};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};

use self::json::Printer;
use super::fields::Field;

/// Without descriptors, it gives only a payload's size.
#[derive(Clone, Default)]
pub struct Decoder {
    pool: Option<DescriptorPool>,
    shows_redacted: bool,
}

impl Decoder {
    /// `bytes` are an encoded `FileDescriptorSet`.
    pub fn new(bytes: &[u8]) -> Result<Self, prost_reflect::DescriptorError> {
        Ok(Self { pool: Some(DescriptorPool::decode(bytes)?), shows_redacted: false })
    }

    /// Whether to show the fields that are marked `debug_redact` too.
    #[must_use]
    pub fn showing_redacted(self, shows_redacted: bool) -> Self {
        Self { shows_redacted, ..self }
    }

    pub(super) fn message_type(&self, name: &str) -> Result<MessageDescriptor> {
        let pool = self
            .pool
            .as_ref()
            .with_context(|| format!("if {name} is a message, give its --descriptor-set"))?;
        pool.get_message_by_name(name).with_context(|| format!("the descriptor set has no message {name}"))
    }

    pub fn request(&self, method: &str, bytes: &[u8]) -> Result<Field> {
        self.payload(method, MethodDescriptor::input, bytes)
    }

    pub fn reply(&self, method: &str, bytes: &[u8]) -> Result<Field> {
        self.payload(method, MethodDescriptor::output, bytes)
    }

    fn payload(
        &self,
        method: &str,
        type_of: fn(&MethodDescriptor) -> MessageDescriptor,
        bytes: &[u8],
    ) -> Result<Field> {
        let size = bytes.len();
        let Some(pool) = &self.pool else { return Ok(Field::Payload { size, content: None }) };
        let message = decode(&type_of(&find_method(pool, method)?), bytes)?;
        Ok(Field::Payload { size, content: Some(Printer::new(self.shows_redacted).message(&message)) })
    }
}

fn find_method(pool: &DescriptorPool, full_name: &str) -> Result<MethodDescriptor> {
    let found = full_name.rsplit_once('.').and_then(|(service, name)| {
        pool.get_service_by_name(service)?.methods().find(|method| method.name() == name)
    });
    found.with_context(|| {
        format!("the descriptor set has no method {full_name}: pass that service's as --descriptor-set")
    })
}

fn decode(message_type: &MessageDescriptor, bytes: &[u8]) -> Result<DynamicMessage> {
    DynamicMessage::decode(message_type.clone(), bytes).with_context(|| {
        format!("what is stored does not fit the descriptor set's {}", message_type.full_name())
    })
}
