//! An operation as its caller sees it: its name, and the message that is made of what is stored.

use prost::Message;
use prost_types::Any;
use tonic::Status;
use uuid::Uuid;

use super::{Operation, operation};
use crate::base::{Hex, Refusal, key_missing, outcome_lost};
use crate::dedup::{Answer, existing::replay};
use crate::format::{RecoveryId, cipher::ENCRYPTED, storable};
use crate::grpc::rich_status;
use crate::reserve::recovery::sql::operations::StoredOperation;
use crate::store::State;

const PREFIX: &str = "operations/";

pub(super) fn name_of(id: RecoveryId) -> String {
    format!("{PREFIX}{}", Hex(&id))
}

pub(super) fn parse_name(name: &str) -> Result<RecoveryId, Status> {
    let id = name
        .strip_prefix(PREFIX)
        .filter(|digits| digits.len() == 32)
        .and_then(|digits| Uuid::try_parse(digits).ok());
    id.map(Uuid::into_bytes).ok_or_else(|| {
        Status::invalid_argument("the name of an operation is `operations/` and 32 hexadecimal digits")
    })
}

/// A report that cannot be read is left out, since the operation's result does not depend on it.
pub(super) fn progress_of(stored: &StoredOperation) -> Option<Any> {
    storable::decode(stored.progress.as_ref()?).ok()
}

/// It is refused if this replica lacks the key of the operation's outcome. That must not be taken for the operation's own error.
pub(super) fn message_of(stored: &StoredOperation) -> Result<Operation, Refusal> {
    if matches!(&stored.record.state, State::Completed { outcome } if outcome.starts_with(&[ENCRYPTED])) {
        return Err(key_missing());
    }
    let result = result_of(&stored.record.state)
        .unwrap_or_else(|status| Some(operation::Result::Error(rich_status::to_message(&status))));
    Ok(Operation { name: name_of(stored.id), metadata: progress_of(stored), done: result.is_some(), result })
}

/// The stored reply of an operation is itself an [`Operation`], which any replica can replay as it is.
fn result_of(state: &State) -> Result<Option<operation::Result>, Status> {
    match state {
        State::Reserved { .. } | State::Released => Ok(None),
        State::Spent => Err(outcome_lost().into()),
        State::Completed { outcome } => match replay(outcome)? {
            Answer::ReplayedError(status) => Err(status),
            Answer::Executed(reply) | Answer::Replayed(reply) => {
                let result = Operation::decode(reply.body).ok().and_then(|operation| operation.result);
                Ok(Some(result.ok_or_else(outcome_lost)?))
            }
        },
    }
}
