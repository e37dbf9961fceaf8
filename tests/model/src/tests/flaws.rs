//! Each flaw breaks the property that its rule is there for.

use stateright::{Checker, HasDiscoveries, Model};

use super::{MIXED_REPLICAS, NEW_REPLICAS, REPLACED_RECORD};
use crate::properties::{
    ANSWERS_ARE_TRUE, COMPENSATIONS_IN_ORDER, NEVER_DROPPED, ONE_OUTCOME, RECORD_IS_KEPT, REQUEST_IS_ERASED,
    STEPS_ARE_UNDONE, STEPS_COMMIT_ONCE, SUCCESS_IS_NOT_UNDONE,
};
use crate::{Flaw, Scenario};

fn assert_breaks(scenario: Scenario, flaw: Flaw, property: &'static str) {
    let flawed = Scenario { flaw: Some(flaw), ..scenario };
    let checker = flawed.checker().finish_when(HasDiscoveries::AnyOf([property].into())).spawn_bfs().join();
    // The checker's path can go on past the first state that fails.
    let holds = flawed.property(property).condition;
    let path = checker.assert_any_discovery(property).into_vec().into_iter();
    let trace: Vec<_> = path.map_while(|(state, action)| action.filter(|_| holds(&flawed, &state))).collect();
    println!("{flaw:?} breaks \"{property}\": {trace:?}");
}

macro_rules! flaws {
    ($($test:ident: $flaw:ident in $scenario:ident breaks $property:ident;)*) => {$(
        #[test]
        fn $test() {
            assert_breaks($scenario, Flaw::$flaw, $property);
        }
    )*};
}

flaws! {
    steps_must_be_fenced: StepsNotFenced in NEW_REPLICAS breaks STEPS_ARE_UNDONE;
    steps_must_be_replayed: StepsNotReplayed in NEW_REPLICAS breaks STEPS_COMMIT_ONCE;
    endings_must_be_fenced: EndingsNotFenced in NEW_REPLICAS breaks ONE_OUTCOME;
    an_answer_must_wait_for_its_commit: AnswerBeforeConfirmation in NEW_REPLICAS breaks ANSWERS_ARE_TRUE;
    only_a_first_attempt_may_free_the_key: FreeOnAnyAttempt in NEW_REPLICAS breaks ANSWERS_ARE_TRUE;
    an_adoption_is_not_a_first_attempt: AdoptionCountsAsFirst in MIXED_REPLICAS breaks ANSWERS_ARE_TRUE;
    attempts_must_not_be_reset: OperatorResetsAttempts in NEW_REPLICAS breaks ANSWERS_ARE_TRUE;
    compensating_must_erase_the_request: CompensateKeepsRequest in NEW_REPLICAS breaks REQUEST_IS_ERASED;
    a_reply_must_delete_compensations: ReplyReleasesCompensations in NEW_REPLICAS breaks SUCCESS_IS_NOT_UNDONE;
    the_row_must_commit_with_the_record: RecoveryRowWrittenLater in NEW_REPLICAS breaks NEVER_DROPPED;
    an_unfinished_record_must_not_expire: UnfinishedRecordExpires in NEW_REPLICAS breaks RECORD_IS_KEPT;
    the_sweep_must_be_postponed_too: SweepTimeNotPostponed in NEW_REPLICAS breaks RECORD_IS_KEPT;
    a_takeover_must_clear_the_expiry: TakeoverKeepsExpiry in MIXED_REPLICAS breaks RECORD_IS_KEPT;
    a_compensating_record_must_not_expire: CompensatingRecordExpires in NEW_REPLICAS breaks RECORD_IS_KEPT;
    the_incarnation_must_match: ResumerIgnoresIncarnation in REPLACED_RECORD breaks STEPS_COMMIT_ONCE;
    a_resumer_must_not_create_a_record: ResumerRecreatesRecord in MIXED_REPLICAS breaks STEPS_COMMIT_ONCE;
    an_orphan_must_be_shown: OrphansDeleted in MIXED_REPLICAS breaks NEVER_DROPPED;
    each_incarnation_needs_its_own_row: NewCallReplacesOrphan in REPLACED_RECORD breaks NEVER_DROPPED;
    compensations_must_wait_for_sends: CompensationsDoNotWait in NEW_REPLICAS breaks COMPENSATIONS_IN_ORDER;
    a_dead_letter_must_block: DeadLettersDoNotBlock in NEW_REPLICAS breaks COMPENSATIONS_IN_ORDER;
    an_operator_must_replace_the_owner: OperatorKeepsOwner in MIXED_REPLICAS breaks ONE_OUTCOME;
    undo_needs_the_record: OperatorCompensatesWithoutRecord in MIXED_REPLICAS breaks SUCCESS_IS_NOT_UNDONE;
    forget_must_refuse_an_unfinished_call: ForgetIgnoresRecovery in NEW_REPLICAS breaks NEVER_DROPPED;
}
