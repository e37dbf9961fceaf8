//! The rules for remittances.

use super::*;

fn key(number: i64) -> Key {
    Key { tenant: 1, method: Method::Remit as i64, number }
}

/// Two remittances of 5 with one order key, each cleared and credited.
fn two_remittances() -> History {
    let mut history = History::default();
    for number in [1, 2] {
        let (key, debit) = (key(number), 10 * number);
        let answer = Answer::Ok(Receipt { tenant: 1, debit, credit: 0, charge: 0 });
        let attempts = vec![Attempt { id: number, amount: 5, answer }];
        history.operations.push(Operation { key, from: 0, to: 1, attempts, retries: true, gave_up: false });
        history.books.journal.extend([
            Entry { id: debit, key, attempt: number, account: 0, change: -5 },
            Entry { id: debit + 1, key, attempt: number, account: 1, change: 5 },
        ]);
        history.books.sent.push(Notice { key, debit, order_key: 1, ordinal: number });
    }
    history.books.cleared = history.books.sent.clone();
    history
}

fn broken_by(change: impl FnOnce(&mut History)) -> Vec<Rule> {
    broken_in(two_remittances(), change)
}

fn lose_the_last_credit(history: &mut History) {
    history.books.journal.pop();
}

fn lose_the_last_call(history: &mut History) {
    lose_the_last_credit(history);
    history.books.cleared.pop();
}

fn clear_the_first_last(history: &mut History) {
    history.books.cleared[0].ordinal = 3;
}

fn after_discarding(number: i64, change: fn(&mut History)) -> Vec<Rule> {
    broken_by(|history| {
        history.interventions.push(Intervention {
            key: key(number),
            action: Action::Discard,
            confirmed: true,
        });
        change(history);
    })
}

#[test]
fn sound_remittances_pass() {
    assert_eq!(broken_by(|_| {}), []);
}

#[test]
fn a_call_that_is_lost_on_either_hop() {
    assert_eq!(broken_by(lose_the_last_call), [Rule::SentCallsArrive, Rule::MoneyIsConserved]);
    assert_eq!(broken_by(lose_the_last_credit), [Rule::SentCallsArrive, Rule::MoneyIsConserved]);
}

#[test]
fn a_call_that_arrives_twice() {
    assert_eq!(
        broken_by(|history| history.books.cleared.extend_from_within(1..)),
        [Rule::AtMostOneEffect, Rule::SentCallsArrive]
    );
}

#[test]
fn a_call_from_a_transaction_that_was_rolled_back() {
    assert_eq!(broken_by(|history| history.books.cleared[0].debit = 99), [Rule::SentCallsArrive]);
}

#[test]
fn a_call_that_is_overtaken() {
    assert_eq!(broken_by(clear_the_first_last), [Rule::OrderIsKept]);
}

#[test]
fn a_discarded_call_may_be_lost_or_late_but_its_credit_may_not_be_lost() {
    assert_eq!(after_discarding(2, lose_the_last_call), []);
    assert_eq!(after_discarding(1, clear_the_first_last), []);
    assert_eq!(after_discarding(2, lose_the_last_credit), [Rule::SentCallsArrive, Rule::MoneyIsConserved]);
}
