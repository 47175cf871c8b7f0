//! The rpcs.

use std::sync::Arc;
use std::task::Poll;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status, Streaming};

use super::mailbox::Reader;
use super::remote::{Lines, Remote};
use crate::extension::extension_server::Extension;
use crate::extension::{Answer, Call};
use crate::si::scheduler_server;
use crate::{Error, Scheduler, si};

/// The key of `extraConfig` with which a resource manager offers to answer predicates.
const PREDICATES: &str = "posse.predicates";

type Answers<T> = Result<Response<BoxStream<'static, Result<T, Status>>>, Status>;

#[derive(Clone)]
pub(super) struct Service {
    scheduler: Scheduler,
    lines: Arc<Lines>,
    /// Keeps registrations in the order of their numbers.
    registering: Arc<Mutex<()>>,
}

impl Service {
    pub(super) fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, lines: Arc::default(), registering: Arc::default() }
    }
}

fn status(error: Error) -> Status {
    match error {
        Error::File(_) | Error::Invalid(_) => Status::invalid_argument(error.to_string()),
        Error::NotRegistered(_) | Error::Taken(_) => Status::failed_precondition(error.to_string()),
        Error::Serve(_) | Error::Runtime(_) => Status::internal(error.to_string()),
    }
}

/// Takes a stream's requests on a task of its own, so that a client which does not read cannot hold them up.
/// The answers go on after the last request, until the client leaves or a request fails.
fn converse<R, T, F>(
    requests: Request<Streaming<R>>,
    reader: Reader<T>,
    take: impl Fn(R) -> F + Send + 'static,
) -> Response<BoxStream<'static, Result<T, Status>>>
where
    R: Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<(), Error>> + Send,
{
    let mut requests = requests.into_inner();
    let mut intake = Some(tokio::spawn(async move {
        while let Some(request) = requests.message().await? {
            take(request).await.map_err(status)?;
        }
        Ok::<(), Status>(())
    }));
    let answers = stream::poll_fn(move |cx| {
        if let Some(Poll::Ready(ended)) = intake.as_mut().map(|intake| intake.poll_unpin(cx)) {
            intake = None;
            if let Ok(Err(status)) = ended {
                return Poll::Ready(Some(Err(status)));
            }
        }
        reader.poll(cx).map(Some)
    });
    Response::new(answers.boxed())
}

#[async_trait::async_trait]
impl scheduler_server::Scheduler for Service {
    type UpdateAllocationStream = BoxStream<'static, Result<si::AllocationResponse, Status>>;
    type UpdateApplicationStream = BoxStream<'static, Result<si::ApplicationResponse, Status>>;
    type UpdateNodeStream = BoxStream<'static, Result<si::NodeResponse, Status>>;

    async fn register_resource_manager(
        &self,
        request: Request<si::RegisterResourceManagerRequest>,
    ) -> Result<Response<si::RegisterResourceManagerResponse>, Status> {
        let (request, _turn) = (request.into_inner(), self.registering.lock().await);
        let has_predicates =
            request.extra_config.get(PREDICATES).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let (lines, epoch) = (self.lines.clone(), self.lines.next_number());
        let remote = Arc::new(Remote { lines, epoch, has_predicates, allocations: Default::default() });
        self.scheduler.register_resource_manager(request, remote).await.map_err(status)?;
        self.lines.begin(epoch);
        Ok(Response::new(si::RegisterResourceManagerResponse {}))
    }

    async fn update_allocation(
        &self,
        requests: Request<Streaming<si::AllocationRequest>>,
    ) -> Answers<si::AllocationResponse> {
        let scheduler = self.scheduler.clone();
        Ok(converse(requests, self.lines.allocations.open(), move |request| {
            let scheduler = scheduler.clone();
            async move { scheduler.update_allocation(request).await }
        }))
    }

    async fn update_application(
        &self,
        requests: Request<Streaming<si::ApplicationRequest>>,
    ) -> Answers<si::ApplicationResponse> {
        let scheduler = self.scheduler.clone();
        Ok(converse(requests, self.lines.applications.open(), move |request| {
            let scheduler = scheduler.clone();
            async move { scheduler.update_application(request).await }
        }))
    }

    async fn update_node(&self, requests: Request<Streaming<si::NodeRequest>>) -> Answers<si::NodeResponse> {
        let scheduler = self.scheduler.clone();
        Ok(converse(requests, self.lines.nodes.open(), move |request| {
            let scheduler = scheduler.clone();
            async move { scheduler.update_node(request).await }
        }))
    }
}

#[async_trait::async_trait]
impl Extension for Service {
    type CallbacksStream = BoxStream<'static, Result<Call, Status>>;

    async fn callbacks(&self, answers: Request<Streaming<Answer>>) -> Answers<Call> {
        let (lines, reader) = (self.lines.clone(), self.lines.calls.open());
        lines.ask_again();
        Ok(converse(answers, reader, move |answer| {
            lines.take_answer(answer);
            std::future::ready(Ok(()))
        }))
    }

    async fn update_configuration(
        &self,
        request: Request<si::UpdateConfigurationRequest>,
    ) -> Result<Response<si::Empty>, Status> {
        self.scheduler.update_configuration(request.into_inner()).await.map_err(status)?;
        Ok(Response::new(si::Empty {}))
    }
}
