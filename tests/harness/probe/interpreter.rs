//! Follows a script. Nothing here knows the connection type, so it is compiled once.

use std::{future::pending, sync::Arc, sync::Weak, time::Duration};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName};
use onceward::{Connection, Error, Outgoing, RequestExt, Reservation, Result};
use onceward_test_protos::probe::{Block, Failure, Header, Nap, WaitFor, action::Kind};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status, metadata::MetadataMap};

use super::{
    AnyOutbox, millis,
    outbox::{outgoing, typed},
    waits::{self, AnySignals},
};
use crate::{
    Command, Reply, Sql,
    script::Action,
    sql::Work,
    sync_points::{RUN, SyncLink},
};

#[derive(Clone)]
pub(super) struct Interpreter {
    pub points: Option<SyncLink>,
    pub outbox: Option<Arc<dyn AnyOutbox>>,
    /// It is weak, since the runtime holds a recovering service, and must stop when its server is dropped.
    pub signals: Option<Weak<dyn AnySignals>>,
}

impl Interpreter {
    pub(super) fn run<'a>(
        &'a self,
        request: Request<Command>,
        sql: Option<&'a mut dyn Sql>,
        reservation: Option<&'a dyn Reserved>,
    ) -> BoxFuture<'a, Result<Response<Reply>>> {
        Box::pin(async move {
            let reply = Reply {
                run: fastrand::u64(1..),
                tenant: request.tenant().unwrap_or_default().to_owned(),
                millis_left: request.time_left().map(millis),
                key: reservation.and_then(Reserved::key).map(<[u8]>::to_vec),
                validate_only: reservation.is_some_and(Reserved::validate_only),
                ..Reply::default()
            };
            let mut run = Run {
                interpreter: self,
                reservation,
                received: request.metadata(),
                reply,
                metadata: Vec::new(),
            };
            run.visit(RUN, false).await?;
            run.follow(&request.get_ref().script, sql).await?;
            Ok(Response::from_parts(metadata(&run.metadata), run.reply, tonic::Extensions::new()))
        })
    }
}

/// One run of a handler.
struct Run<'a> {
    interpreter: &'a Interpreter,
    reservation: Option<&'a dyn Reserved>,
    received: &'a MetadataMap,
    reply: Reply,
    metadata: Vec<Header>,
}

impl Run<'_> {
    fn follow<'a>(
        &'a mut self,
        script: &'a [Action],
        mut sql: Option<&'a mut dyn Sql>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for kind in script.iter().filter_map(|action| action.kind.as_ref()) {
                self.act(kind, sql.as_deref_mut()).await?;
            }
            Ok(())
        })
    }

    async fn act(&mut self, kind: &Kind, sql: Option<&mut dyn Sql>) -> Result<()> {
        match kind {
            Kind::Sql(statements) => needed(sql)?.execute(statements).await?,
            Kind::Query(query) => self.reply.notes.extend(needed(sql)?.texts(query).await?),
            Kind::Prepared(statement) => needed(sql)?.prepared(statement).await?,
            Kind::Bind(count) => needed(sql)?.bind(*count).await?,
            Kind::Mark(name) => self.visit(name, false).await?,
            Kind::Gate(name) => self.visit(name, true).await?,
            Kind::SleepMillis(millis) => tokio::time::sleep(Duration::from_millis(*millis)).await,
            Kind::Fail(failure) => return Err(status(failure).into()),
            Kind::FindNothing(_) => return Err(diesel::result::Error::NotFound.into()),
            Kind::Panic(message) => panic!("{message}"),
            Kind::Swallow(block) => _ = self.follow(&block.script, sql).await,
            Kind::CutShort(block) => {
                _ = tokio::time::timeout(Duration::from_millis(50), self.work(block)(needed(sql)?, &&()))
                    .await;
            }
            Kind::Savepoint(block) => needed(sql)?.nest(self.work(block)).await?,
            Kind::Abandon(block) => self.abandon(block, needed(sql)?).await?,
            Kind::Step(block) => {
                let (reservation, padding) =
                    (needed(self.reservation)?, ".".repeat(self.reply.padding.len()));
                let result = format!("{}:{}{padding}", block.name, self.reply.run);
                let result = reservation.step(&block.name, self.work(block), result).await?;
                self.reply.notes.push(result);
            }
            Kind::UnitStep(block) => {
                needed(self.reservation)?.unit_step(&block.name, self.work(block)).await?;
            }
            Kind::StepResult(name) => {
                self.reply.notes.extend(needed(self.reservation)?.step_result(name).await?);
            }
            Kind::HasStep(name) => {
                self.reply
                    .notes
                    .extend(needed(self.reservation)?.unit_result(name).await?.map(|()| name.clone()));
            }
            Kind::Remote(label) => {
                let key = needed(self.reservation)?.key_for(label);
                self.visit(&format!("{label}:{key}"), false).await?;
                self.reply.notes.push(key);
            }
            Kind::CallRemote(block) => self.call_remote(block).await?,
            Kind::WaitFor(wait) => match needed(self.reservation)?.wait_for(wait).await? {
                Some(value) => self.reply.notes.push(value),
                None => self.follow(&wait.on_timeout, sql).await?,
            },
            Kind::Together(block) => self.join(block).await?,
            Kind::Nap(nap) => needed(self.reservation)?.nap(nap).await?,
            Kind::ForbidCancel(_) => needed(self.reservation)?.forbid_cancel(needed(sql)?).await?,
            Kind::ReportProgress(value) => {
                needed(self.reservation)?.report(needed(sql)?, Some(value)).await?;
            }
            Kind::ReportWrongType(_) => needed(self.reservation)?.report(needed(sql)?, None).await?,
            Kind::Signal(signal) => {
                let answer = needed(self.interpreter.signals.as_ref().and_then(Weak::upgrade))?
                    .signal(needed(sql)?, signal)
                    .await?;
                self.reply.notes.push(format!("{answer:?}"));
            }
            Kind::Cancel(id) => {
                let answer = needed(self.interpreter.signals.as_ref().and_then(Weak::upgrade))?
                    .cancel(needed(sql)?, id)
                    .await?;
                self.reply.notes.push(format!("{answer:?}"));
            }
            Kind::WriteLastNote(label) => {
                let write = crate::script::write(&format!("{label} {}", needed(self.reply.notes.last())?));
                self.follow(&[write], sql).await?;
            }
            Kind::Enqueue(enqueue) => {
                _ = needed(self.interpreter.outbox.as_ref())?.send(needed(sql)?, outgoing(enqueue)).await?;
            }
            Kind::AddCompensation(enqueue) => {
                needed(self.reservation)?.add_compensation(needed(sql)?, outgoing(enqueue)).await?;
            }
            // By way of a status, as in a handler that returns one.
            Kind::Compensate(failure) => return Err(Status::from(Error::compensate(status(failure))).into()),
            Kind::OnAttempt(on) if on.attempt != needed(self.reservation)?.attempt() => {}
            Kind::OnAttempt(on) => self.follow(&on.script, sql).await?,
            Kind::Abort(_) => nix::sys::signal::raise(nix::sys::signal::SIGKILL).map_err(Error::internal)?,
            Kind::NoteCall(_) => {
                self.reply.notes.push(format!("attempt {}", needed(self.reservation)?.attempt()));
                let headers = self.received.as_ref().iter();
                self.reply.notes.extend(
                    headers.map(|(name, value)| format!("{name}: {}", value.as_bytes().escape_ascii())),
                );
            }
            Kind::Label(label) => needed(sql)?.label(&label.name, &label.value).await?,
            Kind::Note(text) => self.reply.notes.push(text.clone()),
            Kind::Pad(bytes) => self.reply.padding = vec![7; *bytes as usize],
            Kind::EmptyReply(_) => self.reply = Reply::default(),
            Kind::Header(header) => self.metadata.push(header.clone()),
        }
        Ok(())
    }

    fn work<'w>(&'w mut self, block: &'w Block) -> Work<'w> {
        Box::new(move |sql, ()| self.follow(&block.script, Some(sql)))
    }

    async fn join(&self, block: &Block) -> Result<()> {
        let branches = block.script.chunks(1).map(|action| async move {
            Run { reply: self.reply.clone(), metadata: Vec::new(), ..*self }.follow(action, None).await
        });
        futures_util::future::try_join_all(branches).await.map(drop)
    }

    async fn call_remote(&mut self, block: &Block) -> Result<()> {
        let (reservation, run) = (needed(self.reservation)?, &mut *self);
        let call: RemoteCall<'_> = Box::new(move |key| {
            Box::pin(async move {
                run.visit(&format!("{}:{key}", block.name), false).await?;
                run.follow(&block.script, None).await?;
                Ok(format!("{}:{}", block.name, run.reply.run))
            })
        });
        let result = reservation.remote(&block.name, call).await?;
        self.reply.notes.push(result);
        Ok(())
    }

    async fn abandon(&mut self, block: &Block, sql: &mut dyn Sql) -> Result<()> {
        let (done, finished) = oneshot::channel();
        let work = self.work(block);
        let nested = sql.nest(Box::new(move |sql, scope| {
            Box::pin(async move {
                work(sql, scope).await?;
                _ = done.send(());
                pending().await
            })
        }));
        tokio::select! {
            failed = nested => failed,
            Ok(()) = finished => Ok(()),
        }
    }

    async fn visit(&self, name: &str, wait: bool) -> Result<(), Status> {
        match &self.interpreter.points {
            Some(points) => points.visit(name, wait).await,
            None => Ok(()),
        }
    }
}

fn needed<T>(tool: Option<T>) -> Result<T> {
    tool.ok_or_else(|| {
        Status::unimplemented("the script needs a connection, reservation or outbox that it lacks").into()
    })
}

fn status(failure: &Failure) -> Status {
    let Failure { code, message, details, metadata: headers } = failure;
    Status::with_details_and_metadata((*code).into(), message, details.clone().into(), metadata(headers))
}

fn metadata(headers: &[Header]) -> MetadataMap {
    let entries = headers.iter().map(|Header { name, value }| {
        (HeaderName::try_from(name).expect("a header's name"), value.parse().expect("a header's value"))
    });
    MetadataMap::from_headers(entries.collect::<HeaderMap>())
}

type RemoteCall<'a> = Box<dyn FnOnce(String) -> BoxFuture<'a, Result<String>> + Send + 'a>;

/// A reservation, with steps or without.
pub(super) trait Reserved: Sync {
    fn key(&self) -> Option<&[u8]>;
    fn key_for(&self, label: &str) -> String;
    fn validate_only(&self) -> bool;
    fn attempt(&self) -> u32;
    fn wait_for<'a>(&'a self, _: &'a WaitFor) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn nap<'a>(&'a self, _: &'a Nap) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn forbid_cancel<'a>(&'a self, _: &'a mut dyn Sql) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Err(no_steps()) })
    }
    /// With no value, it reports the wrong type.
    fn report<'a>(&'a self, _: &'a mut dyn Sql, _: Option<&'a str>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn add_compensation<'a>(&'a self, _: &'a mut dyn Sql, _: Outgoing) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn step_result<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async { Ok(None) })
    }
    fn unit_result<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<Option<()>>> {
        Box::pin(async { Ok(None) })
    }
    fn step<'a>(&'a self, _: &'a str, _: Work<'a>, _: String) -> BoxFuture<'a, Result<String>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn unit_step<'a>(&'a self, _: &'a str, _: Work<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Err(no_steps()) })
    }
    fn remote<'a>(&'a self, _: &'a str, _: RemoteCall<'a>) -> BoxFuture<'a, Result<String>> {
        Box::pin(async { Err(no_steps()) })
    }
}

fn no_steps() -> Error {
    Status::unimplemented("this method has no steps").into()
}

impl Reserved for Reservation {
    fn key(&self) -> Option<&[u8]> {
        self.key()
    }

    fn key_for(&self, label: &str) -> String {
        self.key_for(label)
    }

    fn validate_only(&self) -> bool {
        self.validate_only()
    }

    fn attempt(&self) -> u32 {
        self.attempt()
    }
}

pub(super) struct WithSteps<'a, C>(pub &'a Reservation<C>);

impl<C: Connection + Sql> Reserved for WithSteps<'_, C> {
    fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    fn key_for(&self, label: &str) -> String {
        self.0.key_for(label)
    }

    fn validate_only(&self) -> bool {
        self.0.validate_only()
    }

    fn attempt(&self) -> u32 {
        self.0.attempt()
    }

    fn wait_for<'a>(&'a self, wait: &'a WaitFor) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(waits::wait_for(self.0, wait))
    }

    fn nap<'a>(&'a self, nap: &'a Nap) -> BoxFuture<'a, Result<()>> {
        Box::pin(waits::nap(self.0, nap))
    }

    fn forbid_cancel<'a>(&'a self, tx: &'a mut dyn Sql) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.0.forbid_cancel(typed(tx)))
    }

    fn report<'a>(&'a self, tx: &'a mut dyn Sql, value: Option<&'a str>) -> BoxFuture<'a, Result<()>> {
        match value {
            Some(value) => Box::pin(
                self.0.report_progress(typed(tx), Header { value: value.into(), ..Header::default() }),
            ),
            None => Box::pin(self.0.report_progress(typed(tx), ())),
        }
    }

    fn add_compensation<'a>(&'a self, tx: &'a mut dyn Sql, call: Outgoing) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.0.add_compensation(typed(tx), call))
    }

    fn step_result<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(self.0.step_result(name))
    }

    fn unit_result<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<()>>> {
        Box::pin(self.0.step_result(name))
    }

    fn step<'a>(&'a self, name: &'a str, work: Work<'a>, result: String) -> BoxFuture<'a, Result<String>> {
        Box::pin(self.0.step(name, async move |tx| work(tx, &&()).await.map(|()| result)))
    }

    fn unit_step<'a>(&'a self, name: &'a str, work: Work<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.0.step(name, async move |tx| work(tx, &&()).await))
    }

    fn remote<'a>(&'a self, name: &'a str, call: RemoteCall<'a>) -> BoxFuture<'a, Result<String>> {
        Box::pin(self.0.remote(name, call))
    }
}
