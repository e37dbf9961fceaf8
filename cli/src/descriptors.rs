//! The options that say how to decode stored requests and replies.

use std::{fs, path::Path, path::PathBuf};

use anyhow::{Context, Result};
use onceward_console::views::descriptors::Decoder;

use crate::redact;

#[derive(clap::Args)]
pub struct DescriptorSet {
    /// Decode requests and replies with this encoded `FileDescriptorSet`
    #[arg(long, value_name = "FILE")]
    descriptor_set: Option<PathBuf>,
    /// Also show the fields that are marked `debug_redact`
    #[arg(long)]
    pub show_redacted: bool,
}

impl DescriptorSet {
    pub fn load(&self) -> Result<Decoder> {
        Ok(read(self.descriptor_set.as_deref())?.showing_redacted(self.show_redacted))
    }
}

pub fn read(path: Option<&Path>) -> Result<Decoder> {
    let Some(path) = path else { return Ok(Decoder::default()) };
    let name = redact::path(path);
    let bytes = fs::read(path).with_context(|| format!("cannot read the descriptor set {name}"))?;
    Decoder::new(&bytes).with_context(|| {
        format!(
            "{name} is not a complete descriptor set. Make one with `buf build -o FILE` or \
             `protoc --include_imports -o FILE`"
        )
    })
}
