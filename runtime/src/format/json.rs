//! Storing a serde type as the result of a step or of `once`.

use serde::{Serialize, de::DeserializeOwned};

use super::storable::{Codec, Kind, Storable};
use crate::base::{BoxError, Error, Result};

/// Any serde type, as the result of a [step](crate::Reservation::step) or of [`once`](crate::Runtime::once).
///
/// It is stored as JSON, which a later version of your program must still be able to read. A value that does not
/// read back, such as a NaN, fails and rolls back when it is first given.
///
/// ```
/// # use onceward::{Connection, Json, Reservation, Result};
/// # async fn quote<C: Connection>(reservation: &Reservation<C>) -> Result<()> {
/// let Json(prices) = reservation.step("quote", async |_tx| Ok(Json(vec![("EUR".to_owned(), 995)]))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize + DeserializeOwned + Send> Storable for Json<T> {}

impl<T: Serialize + DeserializeOwned> Codec for Json<T> {
    type Proto = Vec<u8>;

    fn kind() -> Kind {
        Kind::Json
    }

    fn with_proto<R>(&self, then: impl FnOnce(&Vec<u8>) -> R) -> Result<R> {
        Ok(then(&serde_json::to_vec(&self.0).map_err(Error::internal)?))
    }

    fn from_proto(text: Vec<u8>) -> Result<Self, BoxError> {
        Ok(Self(serde_json::from_slice(&text)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::outcome::unseal;
    use crate::format::storable::{decode, encode};

    #[test]
    fn its_form_is_pinned_and_is_no_other_kind() {
        let (stored, _) = encode(&Json((7, true))).unwrap();
        assert_eq!(unseal(&stored).unwrap(), b"\xc0\xa3\x09\x0c\x0a\x08[7,true]"[..]);
        assert_eq!(decode(&stored), Ok(Json((7, true))));
        assert!(decode::<String>(&stored).is_err() && decode::<Json<String>>(&stored).is_err());
        assert!(decode::<Json<u8>>(&encode(&"7".to_owned()).unwrap().0).is_err());
    }

    #[test]
    fn a_value_that_would_not_read_back_is_refused() {
        assert!(encode(&Json(f64::NAN)).unwrap_err().to_string().contains("<f64>` back"));
    }

    #[test]
    fn the_first_attempt_gets_the_value_that_retries_will() {
        assert_eq!(encode(&Json(Some(None::<u8>))).unwrap().1, Json(None));
    }
}
