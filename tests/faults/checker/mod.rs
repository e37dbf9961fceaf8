//! Judges a [`History`]. It reads no clock, so a slow machine cannot change its verdict.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use onceward_test_protos::faults::Receipt;

use crate::history::{Answer, Attempt, Charge, Entry, History, Key, Method, OPENING_BALANCE, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    AtMostOneEffect,
    OkHasItsEffect,
    NoEffectWithoutOk,
    OneOutcome,
    RefusalsAreTrue,
    TenantsAreApart,
    MoneyIsConserved,
    EveryKeyFinishes,
    NothingIsLeftOpen,
}

impl Rule {
    pub const ALL: [(Self, &str); 9] = [
        (Self::AtMostOneEffect, "every key has at most one effect"),
        (Self::OkHasItsEffect, "every OK has exactly the effect that it names"),
        (Self::NoEffectWithoutOk, "a declined or unsent request has no effect"),
        (Self::OneOutcome, "all OK and recorded answers to a key are identical"),
        (Self::RefusalsAreTrue, "every refusal is true, and explained by a fault"),
        (Self::TenantsAreApart, "no tenant sees another's reply"),
        (Self::MoneyIsConserved, "money is conserved"),
        (Self::EveryKeyFinishes, "every key finishes"),
        (Self::NothingIsLeftOpen, "no transaction, lock or call is left open"),
    ];
}

/// The evidence against each rule that was broken.
#[derive(Debug, Default)]
pub struct Violations(pub BTreeMap<Rule, Vec<String>>);

impl Violations {
    fn require(&mut self, rule: Rule, holds: bool, evidence: impl FnOnce() -> String) {
        if !holds {
            self.0.entry(rule).or_default().push(evidence());
        }
    }
}

/// What was done under one key.
#[derive(Debug, Default)]
struct Effects<'a> {
    debits: Vec<&'a Entry>,
    credits: Vec<&'a Entry>,
    charges: Vec<&'a Charge>,
}

pub fn check(history: &History) -> Violations {
    let mut effects = HashMap::<Key, Effects>::new();
    for entry in &history.journal {
        let Effects { debits, credits, .. } = effects.entry(entry.key).or_default();
        if entry.change < 0 { debits } else { credits }.push(entry);
    }
    for charge in &history.charges {
        effects.entry(charge.key).or_default().charges.push(charge);
    }

    let mut violations = Violations::default();
    for operation in &history.operations {
        check_key(operation, &effects.remove(&operation.key).unwrap_or_default(), &mut violations);
    }
    violations.require(Rule::NoEffectWithoutOk, effects.is_empty(), || format!("never sent: {effects:?}"));
    check_balances(history, &mut violations);
    for leftover in &history.leftovers {
        violations.require(Rule::NothingIsLeftOpen, false, || leftover.clone());
    }
    violations
}

fn check_key(operation: &Operation, effects: &Effects, violations: &mut Violations) {
    let mut require =
        |rule, holds| violations.require(rule, holds, || format!("{operation:?} with {effects:?}"));
    let attempts = &operation.attempts;
    let most = effects.debits.len().max(effects.credits.len()).max(effects.charges.len());
    require(Rule::AtMostOneEffect, most <= 1);
    require(Rule::RefusalsAreTrue, attempts.iter().all(|attempt| is_true(attempt, operation, effects)));

    let outcomes: Vec<_> = attempts.iter().filter(|attempt| attempt.answer.is_outcome()).collect();
    require(Rule::EveryKeyFinishes, !outcomes.is_empty() && !operation.gave_up);
    let same = |a: &Attempt, b: &Attempt| (a.amount, &a.answer) == (b.amount, &b.answer);
    require(Rule::OneOutcome, outcomes.windows(2).all(|pair| same(pair[0], pair[1])));

    let receipts = || {
        outcomes.iter().filter_map(|attempt| match &attempt.answer {
            Answer::Ok(receipt) => Some((receipt, attempt.amount)),
            _ => None,
        })
    };
    require(Rule::TenantsAreApart, receipts().all(|(receipt, _)| receipt.tenant == operation.key.tenant));
    require(
        Rule::OkHasItsEffect,
        receipts().all(|(receipt, amount)| is_backed(receipt, amount, operation, effects)),
    );
    require(Rule::NoEffectWithoutOk, most == 0 || receipts().count() == outcomes.len());
}

/// Whether the tables and the provider hold what the receipt names, and that is what was asked for.
fn is_backed(receipt: &Receipt, amount: i64, operation: &Operation, effects: &Effects) -> bool {
    let has = |entries: &[&Entry], wanted| entries.iter().any(|it| (it.id, it.account, it.change) == wanted);
    let charged = if operation.key.method == Method::Transfer as i64 {
        effects.charges.is_empty()
    } else {
        effects.charges.iter().any(|charge| charge.id == receipt.charge)
    };
    charged
        && has(&effects.debits, (receipt.debit, operation.from, -amount))
        && has(&effects.credits, (receipt.credit, operation.to, amount))
}

fn is_true(attempt: &Attempt, operation: &Operation, effects: &Effects) -> bool {
    let wrote = effects.debits.iter().chain(&effects.credits).any(|entry| entry.attempt == attempt.id);
    match attempt.answer {
        Answer::KeyReused => !wrote && operation.attempts.iter().any(|other| other.amount != attempt.amount),
        Answer::DidNotRun(_) => !wrote,
        Answer::Unexpected(_) => false,
        Answer::Ok(_) | Answer::Declined(_) | Answer::Unknown(_) => true,
    }
}

fn check_balances(history: &History, violations: &mut Violations) {
    let mut expected = HashMap::<i64, i64>::new();
    for entry in &history.journal {
        *expected.entry(entry.account).or_default() += entry.change;
    }
    let mut gained = 0;
    for (account, balance) in (0..).zip(&history.balances) {
        let (moved, journal) = (balance - OPENING_BALANCE, expected.get(&account).copied().unwrap_or(0));
        violations.require(Rule::MoneyIsConserved, moved == journal, || {
            format!("account {account} moved by {moved}, and its journal by {journal}")
        });
        gained += moved;
    }
    violations.require(Rule::MoneyIsConserved, gained == 0, || format!("the bank's total moved by {gained}"));
}
