//! The rows of the lists that have no page for each: schedules, signals, the backlog's groups, and what operators have done.

use onceward::admin::{Activity, Group, ScheduleSummary, Subject, UnclaimedSignal};

use super::fields::{Field, Fields};

pub fn schedule(schedule: &ScheduleSummary) -> Fields {
    vec![
        ("name", Field::plain(&*schedule.name)),
        ("state", Field::State(if schedule.stopped_for.is_some() { "stopped" } else { "active" })),
        ("expression", Field::plain(&*schedule.expression)),
        ("time_zone", Field::plain(&*schedule.time_zone)),
        ("last_sent", Field::duration(schedule.last_sent)),
        ("due_in", Field::duration(schedule.due_in)),
        ("sent", Field::plain(schedule.sent)),
        ("missed", Field::plain(schedule.missed)),
        ("skipped", Field::plain(schedule.skipped)),
    ]
}

pub fn signal(signal: &UnclaimedSignal) -> Fields {
    vec![
        ("event", Field::plain(&*signal.event)),
        ("key", Field::plain(&*signal.key)),
        ("tenant", Field::plain(signal.tenant.as_deref())),
        ("age", Field::duration(signal.age)),
        ("expires_in", Field::duration(signal.expires_in)),
    ]
}

pub fn group(group: &Group) -> Fields {
    vec![
        ("state", Field::State(group.state)),
        ("method", Field::plain(&*group.method)),
        ("error_code", Field::plain(group.error_code.as_deref())),
        ("count", Field::plain(group.tally.count)),
        ("oldest", Field::duration(group.tally.oldest)),
    ]
}

pub fn activity(Activity { entry, subject, title, tenant, .. }: &Activity) -> Fields {
    // A signal's detail is its title.
    let given = Some(&*entry.detail).filter(|detail| !detail.is_empty() && detail != title);
    vec![
        ("at", Field::Time(entry.at)),
        ("operator", Field::plain(entry.operator.as_deref())),
        ("action", Field::plain(entry.kind.as_str())),
        ("override", Field::plain(given)),
        ("subject", Field::plain(&**title)),
        ("tenant", Field::plain(tenant.as_deref())),
        ("reason", Field::plain(entry.reason.as_deref())),
        (
            "id",
            match *subject {
                Some(Subject::Call(id)) => Field::Call(id),
                Some(Subject::Outgoing(id)) => Field::Outgoing(id),
                _ => Field::NONE,
            },
        ),
    ]
}
