//! Encryption's setting on the builder.

use std::sync::Arc;

use super::RuntimeBuilder;
use crate::base::InvalidSetting;
use crate::format::cipher::Keyring;
use crate::store::encrypted::Encrypted;

impl<C: 'static> RuntimeBuilder<C> {
    /// Encrypts all that the runtime stores of users' data, in the database and in its [`store`](Self::store): replies, fingerprints,
    /// step results, requests, contexts, events, progress, the outbox's payloads, labels' values and errors' texts. Tenants, keys and
    /// names stay readable, and what was stored in clear is still read.
    ///
    /// The texts of handlers' and receivers' errors are then encrypted in this whole process's log too.
    /// [`Keyring::decrypt_log`] reads them.
    ///
    /// A replica that lacks a record's key refuses its call with `ENCRYPTION_KEY_MISSING`. So give a running service a keyring that
    /// [writes in clear](Keyring::write_in_clear) first.
    ///
    /// ```no_run
    /// let builder = onceward::Runtime::builder().encrypt(onceward::Keyring::from_file("/run/secrets/keyring")?);
    /// # Ok::<_, onceward::InvalidSetting>(())
    /// ```
    ///
    /// Each value is encrypted with XChaCha20-Poly1305, names its key, grows by 57 bytes, and is bound to its row and column. A stored error's gRPC code
    /// stays readable, and so does a plain SHA-256 of an operation's tenant and caller. A best-effort method's records stay in memory, in clear.
    ///
    /// A `Store` of your own cannot be rekeyed, so keep an old key until its records there have expired. Without a keyring, an operator's `--reason` and
    /// `--message` are stored in clear until the next rekey. A database that logs parameters sees the text of an operator's `--search`.
    pub fn encrypt(mut self, keyring: Keyring) -> Self {
        self.database.cipher.keyring = Some(Arc::new(keyring));
        self
    }

    /// Checks the keyring, if there is one, and gives it to the stores and the log.
    pub(super) fn start_encrypting(&mut self) -> Result<(), InvalidSetting> {
        let cipher = &self.database.cipher;
        let Some(keyring) = &cipher.keyring else { return Ok(()) };
        keyring.check()?;
        if keyring.write_key().is_none() {
            tracing::warn!(
                "the keyring writes in clear, so nothing is encrypted until it names a key to write with"
            );
        }
        keyring.encrypt_log();
        let stores = &mut self.config.stores;
        stores.cipher = cipher.clone();
        stores.chosen =
            stores.chosen.take().map(|store| Arc::new(Encrypted { store, cipher: cipher.clone() }) as _);
        Ok(())
    }
}
