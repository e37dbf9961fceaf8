//! The rules for a remittance, which goes from the bank's outbox to the clearing service, and from that
//! service's outbox back to the bank.

use std::collections::HashMap;

use super::{Effects, Rule, Violations};
use crate::history::{Action, Books, Key, Notice, Operation};

/// Whether the one debit that committed, if any did, was cleared and then credited.
pub fn has_arrived(operation: &Operation, effects: &Effects) -> bool {
    match (&effects.debits[..], &effects.cleared[..], &effects.credits[..]) {
        ([], [], []) => true,
        ([_], [], []) => effects.may_have_had(Action::Discard),
        ([debit], [notice], [credit]) => {
            notice.debit == debit.id && (credit.account, credit.change) == (operation.to, -debit.change)
        }
        _ => false,
    }
}

/// A discarded call is left out, since an attempt at it may arrive after those that waited behind it.
pub fn check_order(books: &Books, effects: &HashMap<Key, Effects>, violations: &mut Violations) {
    let sent: HashMap<_, _> = books.sent.iter().map(|notice| (notice.debit, notice)).collect();
    let counts =
        |notice: &&Notice| notice.order_key != 0 && !effects[&notice.key].may_have_had(Action::Discard);
    let queue = |notice: &Notice| (notice.key.tenant, notice.order_key);

    let mut cleared: Vec<_> = books.cleared.iter().filter(counts).collect();
    cleared.sort_unstable_by_key(|notice| (queue(notice), notice.ordinal));
    let as_sent: Vec<&Notice> =
        cleared.iter().filter_map(|notice| sent.get(&notice.debit).copied()).collect();
    for (first, second) in as_sent.iter().zip(as_sent.iter().skip(1)) {
        let holds = queue(first) != queue(second) || first.ordinal <= second.ordinal;
        violations.require(Rule::OrderIsKept, holds, || format!("{first:?} overtook {second:?}"));
    }
}
