//! The latest result of a count that reads a whole table.
//!
//! However many operators keep the overview open, one count runs at a time, and counting takes at most a fifth of the database's
//! time. A page waits briefly for a new count, and otherwise shows the last one with its age.

use std::{sync::Arc, time::Duration};

use onceward::admin::AdminError;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const FRESH_FOR: Duration = Duration::from_secs(2);
const WAIT_LIMIT: Duration = Duration::from_millis(800);

pub(crate) struct Counted<T> {
    pub result: Result<T, AdminError>,
    pub began: Instant,
    next_at: Instant,
}

struct State<T> {
    latest: Option<Arc<Counted<T>>>,
    is_counting: bool,
}

pub(crate) struct Snapshot<T>(watch::Sender<State<T>>);

impl<T> Default for Snapshot<T> {
    fn default() -> Self {
        Self(watch::Sender::new(State { latest: None, is_counting: false }))
    }
}

impl<T: Send + Sync + 'static> Snapshot<T> {
    /// Starts `count` if the latest is old, or began before an operator's last change. Gives nothing until the first has ended.
    pub async fn get(
        &self,
        changed_at: Option<Instant>,
        count: impl Future<Output = Result<T, AdminError>> + Send + 'static,
    ) -> Option<Arc<Counted<T>>> {
        let is_ours = self.0.send_if_modified(|state| {
            let is_current =
                |latest: &Arc<Counted<T>>| Instant::now() < latest.next_at && changed_at < Some(latest.began);
            let must_count = !state.is_counting && !state.latest.as_ref().is_some_and(is_current);
            state.is_counting |= must_count;
            must_count
        });
        if is_ours {
            let state = self.0.clone();
            tokio::spawn(async move {
                let (began, result) = (Instant::now(), count.await);
                let next_at = Instant::now() + FRESH_FOR.max(began.elapsed() * 4);
                state.send_replace(State {
                    latest: Some(Arc::new(Counted { result, began, next_at })),
                    is_counting: false,
                });
            });
        }
        _ = timeout(WAIT_LIMIT, self.0.subscribe().wait_for(|state| !state.is_counting)).await;
        self.0.borrow().latest.clone()
    }
}
