//! Reading a key back from the form in which it is listed.

/// An idempotency key, which may hold any bytes.
#[derive(Clone)]
pub struct Key(pub Vec<u8>);

impl Key {
    /// The bytes of whichever of `--key` and `--escaped-key` is given.
    pub fn either(plain: Option<std::ffi::OsString>, escaped: Option<Self>) -> Option<Vec<u8>> {
        plain.map(std::ffi::OsString::into_encoded_bytes).or(escaped.map(|key| key.0))
    }

    /// The inverse of [`escape_ascii`](slice::escape_ascii).
    pub fn unescape(text: &str) -> Result<Self, &'static str> {
        let (mut bytes, mut key) = (text.bytes(), Vec::new());
        while let Some(byte) = bytes.next() {
            let byte = if byte == b'\\' { escaped_byte(&mut bytes) } else { Some(byte) };
            key.push(byte.ok_or(r#"the escapes are \xNN, \n, \r, \t, \\, \' and \""#)?);
        }
        Ok(Self(key))
    }
}

/// Reads what follows a backslash.
fn escaped_byte(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    match bytes.next()? {
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'x' => {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            u8::try_from(digit()? * 16 + digit()?).ok()
        }
        byte @ (b'\\' | b'\'' | b'"') => Some(byte),
        _ => None,
    }
}
