//! A record's key: the caller's key in the scope of a tenant and a method, and the hash of the three.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

/// A caller's key, in the scope of its tenant and method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordKey {
    id: [u8; 32],
    tenant: Arc<str>,
    method: &'static str,
    key: Bytes,
}

impl RecordKey {
    /// `method` is a [full name](crate::Method::name). A single-tenant runtime's tenant is empty.
    pub fn new(tenant: impl Into<Arc<str>>, method: &'static str, key: &[u8]) -> Self {
        let tenant = tenant.into();
        Self { id: Self::id_of(&tenant, method, key), tenant, method, key: Bytes::copy_from_slice(key) }
    }

    pub(crate) fn id_of(tenant: &str, method: &str, key: &[u8]) -> [u8; 32] {
        hash_parts("onceward.record.v1", &[tenant.as_bytes(), method.as_bytes(), key])
    }

    /// A SHA-256 of the three parts, which is all that a store needs to file a record under.
    pub fn id(&self) -> &[u8; 32] {
        &self.id
    }

    /// The tenant's name.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// The method's full name.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// The key as the caller sent it.
    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

/// SHA-256 over a domain tag and parts, each after its length as eight big-endian bytes.
///
/// Stored records and remote systems hold these hashes, so this can never change.
pub(crate) fn hash_parts(domain: &str, parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in [domain.as_bytes()].iter().chain(parts) {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// The longest key that a caller may send.
pub(crate) const MAX_KEY_BYTES: usize = 255;

/// Whether every engine can store `name`, of a tenant or a step for example, as text.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains('\0')
}

/// What the name of an operation of `once` has before its scope. No rpc's name has a colon.
pub(crate) const ONCE: &str = "once:";

/// Names a call that recovery owns. Unlike a record's id, it is never another call's once the key is forgotten.
pub(crate) type RecoveryId = [u8; 16];
