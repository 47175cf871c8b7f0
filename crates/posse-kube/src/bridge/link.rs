//! The posse runtime that the bridge talks to.

use posse::{Change, Error, Event, Events, Posse};
use posse_http::{Shown, Site};

use super::setup::Setup;

pub(super) struct Link {
    site: Site,
    runtime: Option<(Posse, Events, Shown)>,
}

impl Link {
    pub(super) fn new(site: Site) -> Self {
        Self { site, runtime: None }
    }

    pub(super) fn posse(&self) -> posse::Result<&Posse> {
        self.runtime.as_ref().map(|(posse, ..)| posse).ok_or(Error::Stopped)
    }

    /// Starts an empty runtime, which takes over the plugins' histories from the one before.
    pub(super) async fn restart(&mut self, setup: &Setup) -> posse::Result<()> {
        let mut histories = Vec::new();
        if let Some((posse, ..)) = self.runtime.take() {
            histories = posse.save_histories().await.unwrap_or_default();
            posse.apply([Change::pause()]).await?;
            posse.shutdown().await?;
        }
        let posse = setup.builder.clone().config(setup.config.clone()).start().await?;
        for (plugin, history) in histories {
            if let Err(error) = posse.restore_history(plugin, history).await {
                tracing::warn!("a plugin's history is lost: {error}");
            }
        }
        self.site.call_users("namespace");
        let ((_, events), shown) = (posse.subscribe().await?, self.site.show("default", &posse));
        self.runtime = Some((posse, events, shown));
        Ok(())
    }

    pub(super) fn try_event(&mut self) -> posse::Result<Option<Event>> {
        self.runtime.as_mut().map_or(Ok(None), |(_, events, _)| events.try_recv())
    }

    /// Never returns while there is no runtime.
    pub(super) async fn event(&mut self) -> posse::Result<Event> {
        match &mut self.runtime {
            Some((_, events, _)) => events.recv().await,
            None => std::future::pending().await,
        }
    }
}
