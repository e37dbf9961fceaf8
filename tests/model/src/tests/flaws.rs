//! Each flaw breaks the property that its rule is there for.

use stateright::{Checker, HasDiscoveries, Model};

use super::{REPLACED_RECORD, WITH_RECOVERY, WITHOUT_RECOVERY, trace};
use crate::properties::{
    COMPENSATIONS_IN_ORDER, NEVER_DROPPED, RECORD_IS_KEPT, RECORDS_ARE_NOT_CONFUSED, STEPS_ARE_UNDONE,
    STEPS_COMMIT_ONCE, SUCCESS_IS_NOT_UNDONE,
};
use crate::{Flaw, Scenario};

fn assert_breaks(scenario: Scenario, flaw: Flaw, property: &'static str) {
    let flawed = Scenario { flaw: Some(flaw), ..scenario };
    let checker = flawed.checker().finish_when(HasDiscoveries::AnyOf([property].into())).spawn_bfs().join();
    let path = checker.assert_any_discovery(property);
    println!("{flaw:?} breaks \"{property}\": {:?}", trace(&flawed, property, path));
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
    steps_must_be_fenced: StepsNotFenced in WITH_RECOVERY breaks STEPS_ARE_UNDONE;
    the_fence_must_check_the_state: StepsFencedByOwnerAlone in WITH_RECOVERY breaks STEPS_ARE_UNDONE;
    steps_must_be_replayed: StepsNotReplayed in WITHOUT_RECOVERY breaks STEPS_COMMIT_ONCE;
    the_row_must_commit_with_the_record: FirstAttemptNotAdopted in WITH_RECOVERY breaks NEVER_DROPPED;
    a_retry_must_name_the_owner_it_saw: RetryTakesAnyRecord in REPLACED_RECORD breaks RECORDS_ARE_NOT_CONFUSED;
    compensations_must_be_looked_up: CompensationsNotLookedUp in WITH_RECOVERY breaks NEVER_DROPPED;
    a_reply_must_delete_compensations: ReplyReleasesCompensations in WITH_RECOVERY breaks SUCCESS_IS_NOT_UNDONE;
    the_newest_compensation_must_go_first: OldestCompensationFirst in WITH_RECOVERY breaks COMPENSATIONS_IN_ORDER;
    a_dead_letter_must_block: DeadLettersDoNotBlock in WITH_RECOVERY breaks COMPENSATIONS_IN_ORDER;
    the_sweep_must_spare_recovery: SweepIgnoresRecovery in WITH_RECOVERY breaks RECORD_IS_KEPT;
    the_sweep_must_spare_steps: SweepIgnoresSteps in WITHOUT_RECOVERY breaks RECORD_IS_KEPT;
}
