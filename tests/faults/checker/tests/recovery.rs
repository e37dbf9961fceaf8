//! The rules for purchases.

use super::*;
use crate::history::Scenario::{self, DeclinesAfterCredit, Succeeds};

/// A whole purchase of 5, whose caller left without an answer.
fn purchase(scenario: Scenario) -> History {
    let mut keys = (0..10).map(|number| Key { tenant: 1, method: Method::Purchase as i64, number });
    let key = keys.find(|&key| Scenario::of(key) == scenario).expect("ten keys have every scenario");
    let attempts = vec![Attempt { id: 0, amount: 5, answer: Answer::Unknown("no answer".into()) }];
    let journal = vec![
        Entry { id: 11, key, attempt: 0, account: 0, change: -5 },
        Entry { id: 12, key, attempt: 0, account: 1, change: 5 },
    ];
    History {
        operations: vec![Operation { key, from: 0, to: 1, attempts, retries: false, gave_up: false }],
        books: Books { journal, ..Books::default() },
        charges: vec![Charge { id: 13, key, voided: false }],
        ..History::default()
    }
}

fn undone(scenario: Scenario) -> History {
    let mut history = purchase(scenario);
    let key = history.operations[0].key;
    history.charges[0].voided = true;
    history.books.reversals = vec![
        Reversal { key, ordinal: 0, account: 1, change: -5 },
        Reversal { key, ordinal: 1, account: 0, change: 5 },
    ];
    history
}

fn compensate(confirmed: bool) -> impl FnOnce(&mut History) {
    move |history| {
        let key = history.operations[0].key;
        history.interventions.push(Intervention { key, action: Action::Compensate, confirmed });
    }
}

#[test]
fn a_purchase_may_be_whole_or_undone_or_never_begun() {
    assert_eq!(broken_in(purchase(Succeeds), |_| {}), []);
    assert_eq!(broken_in(undone(DeclinesAfterCredit), |_| {}), []);
    assert_eq!(broken_in(undone(Succeeds), compensate(true)), []);
    let never_begin = |history: &mut History| (history.books, history.charges) = Default::default();
    assert_eq!(broken_in(purchase(Succeeds), never_begin), []);
}

#[test]
fn a_compensation_that_was_not_confirmed_may_go_either_way() {
    assert_eq!(broken_in(purchase(Succeeds), compensate(false)), []);
    assert_eq!(broken_in(undone(Succeeds), compensate(false)), []);
}

#[test]
fn a_purchase_that_is_left_half_done() {
    assert_eq!(broken_in(purchase(Succeeds), |history| history.charges.clear()), [Rule::BegunCallsEnd]);
    assert_eq!(
        broken_in(purchase(Succeeds), |history| history.books.journal.truncate(1)),
        [Rule::BegunCallsEnd, Rule::MoneyIsConserved]
    );
}

#[test]
fn a_failed_purchase_that_is_not_undone() {
    assert_eq!(broken_in(purchase(DeclinesAfterCredit), |_| {}), [Rule::FailedCallsAreUndone]);
    assert_eq!(broken_in(purchase(Succeeds), compensate(true)), [Rule::FailedCallsAreUndone]);
}

#[test]
fn compensations_that_are_missing_or_repeated_or_out_of_order() {
    let changes: [fn(&mut History); 3] = [
        |history| history.charges[0].voided = false,
        |history| history.books.reversals.extend_from_within(..),
        |history| history.books.reversals.iter_mut().for_each(|it| it.ordinal = 1 - it.ordinal),
    ];
    for change in changes {
        assert_eq!(broken_in(undone(DeclinesAfterCredit), change), [Rule::FailedCallsAreUndone]);
    }
}

#[test]
fn a_purchase_that_is_undone_unasked_or_after_its_ok() {
    assert_eq!(broken_in(undone(Succeeds), |_| {}), [Rule::OnlyFailedCallsAreUndone]);
    let succeed_first = |history: &mut History| {
        only_heard(Answer::Ok(RECEIPT))(history);
        compensate(true)(history);
    };
    assert_eq!(broken_in(undone(Succeeds), succeed_first), [Rule::OnlyFailedCallsAreUndone]);
}
