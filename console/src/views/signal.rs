//! A signal that an operator has typed, with its value read as the type that its event has in the service's code.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use onceward::admin::{Admin, AdminError};
use onceward::{Json, Signalled, Storable};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message};
use prost_reflect::DynamicMessage;

use super::descriptors::Decoder;

/// The names of the types that are not messages.
pub const TYPES: [&str; 10] = ["unit", "bool", "string", "i32", "i64", "u32", "u64", "f32", "f64", "json"];

pub struct Signal {
    /// Empty for a single tenant.
    pub tenant: String,
    pub event: String,
    pub key: String,
    pub value: Box<dyn Value>,
    /// Whether to send it though no call waits for it.
    pub force: bool,
}

impl Signal {
    /// What sending it would give. Only a call that waits shows that the key and the type are right, and the first signal stands, so a
    /// mistake in an early one could not be mended.
    pub async fn check(&self, admin: &Admin) -> Result<Signalled, AdminError> {
        match self.value.check(admin, self).await? {
            Signalled::Kept if !self.force => Err(AdminError::NeedsForce(
                "no call waits for this event, so its name, key or tenant may be wrong, and its type cannot be checked".into(),
            )),
            answer => Ok(answer),
        }
    }

    pub async fn send(&self, admin: &Admin) -> Result<Signalled, AdminError> {
        if !self.force {
            _ = self.check(admin).await?;
        }
        self.value.send(admin, self).await
    }
}

type Signalling<'a> = BoxFuture<'a, Result<Signalled, AdminError>>;

/// A value of any type that an event can have.
pub trait Value: Send + Sync {
    fn check<'a>(&'a self, admin: &'a Admin, signal: &'a Signal) -> Signalling<'a>;
    fn send<'a>(&'a self, admin: &'a Admin, signal: &'a Signal) -> Signalling<'a>;
}

impl<T: Storable + Clone + Sync> Value for T {
    fn check<'a>(&'a self, admin: &'a Admin, signal: &'a Signal) -> Signalling<'a> {
        Box::pin(admin.check_signal(&signal.tenant, &signal.event, &signal.key, self))
    }

    fn send<'a>(&'a self, admin: &'a Admin, signal: &'a Signal) -> Signalling<'a> {
        Box::pin(admin.signal(&signal.tenant, &signal.event, &signal.key, self.clone()))
    }
}

/// Reads `text` as one of [`TYPES`], or as the JSON of the message with this full name.
pub fn parse(type_name: &str, text: Option<&str>, decoder: &Decoder) -> Result<Box<dyn Value>> {
    fn read<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
        type_name: &str,
        text: Option<&str>,
    ) -> Result<T> {
        text.context("give the signal's --value")?
            .parse()
            .with_context(|| format!("the value is not of the type {type_name}"))
    }
    Ok(match &*type_name.to_ascii_lowercase() {
        "unit" | "()" => {
            ensure!(text.is_none_or(str::is_empty), "the type unit takes no value");
            Box::new(())
        }
        "bool" => Box::new(read::<bool>(type_name, text)?),
        "i32" => Box::new(read::<i32>(type_name, text)?),
        "i64" => Box::new(read::<i64>(type_name, text)?),
        "u32" => Box::new(read::<u32>(type_name, text)?),
        "u64" => Box::new(read::<u64>(type_name, text)?),
        "f32" => Box::new(read::<f32>(type_name, text)?),
        "f64" => Box::new(read::<f64>(type_name, text)?),
        "string" => Box::new(read::<String>(type_name, text)?),
        "json" => Box::new(Json(read::<serde_json::Value>(type_name, text)?)),
        _ => {
            let name = type_name.trim_start_matches('.');
            let message = DynamicMessage::deserialize(
                decoder.message_type(name)?,
                read::<serde_json::Value>(type_name, text)?,
            );
            Box::new(Encoded(
                message.with_context(|| format!("the value is not the JSON of a {name}"))?.encode_to_vec(),
            ))
        }
    })
}

/// A message of a type that this program has no code for. It can only be written.
#[derive(Clone, Debug, Default)]
struct Encoded(Vec<u8>);

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
