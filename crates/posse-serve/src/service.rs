//! Starts the keeper's thread, and stops it.

use std::path::PathBuf;

use axum::Router;
use posse::Posse;
use posse::plugin::Registry;
use posse_http::{Site, Tokens};
use tokio::sync::oneshot;

use crate::desk::Desk;
use crate::keeper::Keeper;
use crate::{Error, routes};

/// Sets up a [`Service`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    data: Option<PathBuf>,
    config_file: Option<PathBuf>,
    registry: Registry,
}

impl Builder {
    /// Keeps the record in this folder, which is made if need be. Without one, the record ends with the process.
    pub fn data(self, folder: impl Into<PathBuf>) -> Self {
        Self { data: Some(folder.into()), ..self }
    }

    /// Reads the configuration from this file: now, and at each request to reload.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config_file: Some(path.into()), ..self }
    }

    /// Adds plugins that the configuration can list.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Reads what is stored, and starts to schedule.
    ///
    /// # Errors
    /// If the configuration is bad, or the folder is in use, of a newer format, damaged or unreadable.
    pub async fn open(self) -> Result<Service, Error> {
        let (site, (desk, inbox)) = (Site::new(), Desk::new());
        let ((opened, is_open), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let executor = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .map_err(posse::Error::from)?;
        let tokens = Tokens::default();
        let (own_site, own_desk) = ((site.clone(), tokens.clone()), desk.clone());
        let (stop, stopped) = oneshot::channel();
        let work = async move || {
            let builder = Posse::builder().registry(self.registry);
            let keeper = Keeper::open(builder, self.config_file, self.data, own_site, own_desk).await?;
            let _ = opened.send(());
            keeper.run(inbox, stopped).await
        };
        // The database blocks.
        let thread = std::thread::Builder::new().name("posse-keeper".into());
        thread.spawn(move || drop(end.send(executor.block_on(work())))).map_err(posse::Error::from)?;
        match is_open.await {
            Ok(()) => Ok(Service { router: routes::router(&site, desk), tokens, stop, ended }),
            Err(_) => Err(ended.await.ok().and_then(Result::err).unwrap_or(posse::Error::Stopped.into())),
        }
    }
}

/// A runtime with its database. Dropping it stops both.
#[derive(Debug)]
pub struct Service {
    router: Router,
    tokens: Tokens,
    stop: oneshot::Sender<()>,
    ended: oneshot::Receiver<Result<(), Error>>,
}

impl Service {
    /// Sets one up.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Its routes, with those of `posse_http`. They check no token and no origin; a [`posse_http::Server`] does.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// Its tokens with scopes, for [`posse_http::Server::accept`].
    pub fn tokens(&self) -> Tokens {
        self.tokens.clone()
    }

    /// Returns once `stop` is ready and the database is closed.
    ///
    /// # Errors
    /// At once, if the runtime dies or the database can no longer be read.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let ended = tokio::select! {
            ended = &mut self.ended => ended,
            () = stop => {
                drop(self.stop);
                self.ended.await
            }
        };
        ended.map_err(|_| posse::Error::Stopped)?
    }
}
