//! The bulk actions that this process is running, or has lately run. One goes on if its operator closes the page.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use onceward::admin::{AdminError, Bulk, BulkProgress, Seen};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::Access;

const MAX_RUNNING: usize = 4;
const MAX_KEPT: usize = 64;

pub(crate) struct Job {
    pub id: Uuid,
    pub title: String,
    /// How many calls its preview said that it would act on.
    pub total: u64,
    /// The list that it acts on.
    pub list: String,
    pub operator: String,
    tenant: Option<String>,
    pub stop: Notify,
    status: Mutex<Status>,
}

#[derive(Clone, Default)]
pub(crate) struct Status {
    pub progress: BulkProgress,
    pub end: Option<End>,
}

#[derive(Clone)]
pub(crate) enum End {
    Finished,
    Stopped,
    Failed(Arc<AdminError>),
}

impl Job {
    pub fn new(access: &Access, title: String, total: u64, list: String) -> Self {
        let (operator, tenant) = (access.operator.clone(), access.tenant.clone());
        Self {
            id: Uuid::new_v4(),
            title,
            total,
            list,
            operator,
            tenant,
            stop: Notify::new(),
            status: Mutex::default(),
        }
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }
}

#[derive(Default)]
pub(crate) struct Jobs(Mutex<VecDeque<Arc<Job>>>);

impl Jobs {
    /// Returns `false` if too many are running. `on_end` is called before the job is shown to have ended.
    pub fn start(&self, job: Job, bulk: Bulk, seen: Seen, on_end: impl FnOnce() + Send + 'static) -> bool {
        let (mut jobs, job) = (lock(&self.0), Arc::new(job));
        if jobs.iter().filter(|job| job.status().end.is_none()).count() >= MAX_RUNNING {
            return false;
        }
        if let Some(oldest) =
            jobs.iter().position(|job| job.status().end.is_some()).filter(|_| jobs.len() >= MAX_KEPT)
        {
            jobs.remove(oldest);
        }
        jobs.push_back(job.clone());
        tokio::spawn(async move {
            let end = tokio::select! {
                result = bulk.run(seen, |progress| lock(&job.status).progress = progress) => {
                    result.map_or_else(|error| End::Failed(error.into()), |_| End::Finished)
                }
                () = job.stop.notified() => End::Stopped,
            };
            on_end();
            lock(&job.status).end = Some(end);
        });
        true
    }

    /// Those that `access` may see, newest first.
    pub fn visible_to(&self, access: &Access) -> Vec<Arc<Job>> {
        let is_visible = |job: &&Arc<Job>| access.tenant.is_none() || job.tenant == access.tenant;
        lock(&self.0).iter().rev().filter(is_visible).cloned().collect()
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
