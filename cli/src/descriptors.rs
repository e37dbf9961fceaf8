//! Decoding stored requests and replies to JSON, given the service's descriptor set.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};

use crate::{output::Field, redact};

#[derive(clap::Args)]
pub struct DescriptorSet {
    /// Decode requests and replies with this encoded `FileDescriptorSet`
    #[arg(long, value_name = "FILE")]
    descriptor_set: Option<PathBuf>,
}

impl DescriptorSet {
    pub fn load(&self) -> Result<Decoder> {
        let Some(path) = &self.descriptor_set else { return Ok(Decoder(None)) };
        let name = redact::path(path);
        let bytes = fs::read(path).with_context(|| format!("cannot read the descriptor set {name}"))?;
        let pool = DescriptorPool::decode(&*bytes).with_context(|| {
            format!(
                "{name} is not a complete descriptor set. Make one with `buf build -o FILE` or \
                 `protoc --include_imports -o FILE`"
            )
        })?;
        Ok(Decoder(Some(pool)))
    }
}

/// Without descriptors, it gives only a payload's size.
pub struct Decoder(Option<DescriptorPool>);

impl Decoder {
    pub fn request(&self, method: &str, bytes: &[u8]) -> Result<Field> {
        self.decode(method, MethodDescriptor::input, bytes)
    }

    pub fn reply(&self, method: &str, bytes: &[u8]) -> Result<Field> {
        self.decode(method, MethodDescriptor::output, bytes)
    }

    fn decode(
        &self,
        method: &str,
        type_of: fn(&MethodDescriptor) -> MessageDescriptor,
        bytes: &[u8],
    ) -> Result<Field> {
        let Some(pool) = &self.0 else { return Ok(Field::Payload { size: bytes.len(), content: None }) };
        let found = method.rsplit_once('.').and_then(|(service, name)| {
            pool.get_service_by_name(service)?.methods().find(|method| method.name() == name)
        });
        let message_type = type_of(&found.with_context(|| {
            format!("the descriptor set has no method {method}: pass that service's as --descriptor-set")
        })?);
        let mismatch =
            || format!("what is stored does not fit the descriptor set's {}", message_type.full_name());
        let message = DynamicMessage::decode(message_type.clone(), bytes).with_context(mismatch)?;
        let content = serde_json::to_value(message).with_context(mismatch)?;
        Ok(Field::Payload { size: bytes.len(), content: Some(content) })
    }
}
