//! The probe's handlers for `resilience.proto`, whose methods have rate limits, breakers and retry
//! policies. Those work alike on every engine, so they are compiled and served for SQLite only.

use futures_util::{StreamExt, TryStreamExt, stream};
use onceward::{Reservation, Result, Runtime};
use onceward_test_protos::probe::{
    bank_service_server::{BankService, BankServiceServer},
    guarded_service_server::{GuardedService, GuardedServiceServer},
    limited_service_server::{LimitedService, LimitedServiceServer},
    stream_service_server::{StreamService, StreamServiceServer},
};
use tonic::{Request, Response, Streaming, codegen::BoxStream, service::Routes};

use super::interpreter::Interpreter;
use crate::{Command, Reply, SqliteConnection};

type Answer = Result<Response<Reply>>;
type Replies = BoxStream<Reply>;

pub(super) fn add_services(
    routes: Routes,
    runtime: &Runtime<SqliteConnection>,
    interpreter: &Interpreter,
) -> Routes {
    let handlers = || runtime.wrap(Handlers(interpreter.clone()));
    routes
        .add_service(LimitedServiceServer::new(handlers()))
        .add_service(StreamServiceServer::new(handlers()))
        .add_service(GuardedServiceServer::new(handlers()))
        .add_service(BankServiceServer::new(handlers()))
}

struct Handlers(Interpreter);

#[onceward::service]
impl LimitedService for Handlers {
    async fn tokens(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn leaky(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn fixed(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn sliding(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn per_tenant(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn unset(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn exempt(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }
}

#[onceward::service]
impl StreamService for Handlers {
    type WatchStream = Replies;
    type ChatStream = Replies;

    /// Runs the script once, and sends its reply ten times.
    async fn watch(&self, request: Request<Command>) -> Result<Response<Replies>> {
        let response = self.0.run(request, None, None).await?;
        Ok(response.map(|reply| stream::repeat(Ok(reply)).take(10).boxed()))
    }

    /// Runs each script, and answers with the last reply.
    async fn upload(&self, request: Request<Streaming<Command>>) -> Answer {
        let (mut commands, mut last) = (request.into_inner(), Response::new(Reply::default()));
        while let Some(command) = commands.message().await? {
            last = self.0.run(Request::new(command), None, None).await?;
        }
        Ok(last)
    }

    /// Returns at once. The stream of replies then runs each script as it arrives.
    async fn chat(&self, request: Request<Streaming<Command>>) -> Result<Response<Replies>> {
        let interpreter = self.0.clone();
        let replies = request.into_inner().and_then(move |command| {
            let interpreter = interpreter.clone();
            async move { Ok(interpreter.run(Request::new(command), None, None).await?.into_inner()) }
        });
        Ok(Response::new(replies.boxed()))
    }
}

#[onceward::service]
impl GuardedService for Handlers {
    async fn plain(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn transactional(&self, request: Request<Command>, tx: &mut SqliteConnection) -> Answer {
        self.0.run(request, Some(tx), None).await
    }

    async fn reserving(&self, request: Request<Command>, reservation: &Reservation) -> Answer {
        self.0.run(request, None, Some(reservation)).await
    }

    async fn by_rate(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }
}

#[onceward::service]
impl BankService for Handlers {
    async fn transfer(&self, request: Request<Command>, tx: &mut SqliteConnection) -> Answer {
        self.0.run(request, Some(tx), None).await
    }

    async fn settle(&self, request: Request<Command>, tx: &mut SqliteConnection) -> Answer {
        self.0.run(request, Some(tx), None).await
    }

    async fn charge(&self, request: Request<Command>, reservation: &Reservation) -> Answer {
        self.0.run(request, None, Some(reservation)).await
    }

    async fn append(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }

    async fn balance(&self, request: Request<Command>) -> Answer {
        self.0.run(request, None, None).await
    }
}
