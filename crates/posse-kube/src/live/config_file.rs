//! Reads the configuration again when its file changes.

use std::path::PathBuf;
use std::time::Duration;

use posse::{Builder, Config};
use posse_input::Source;
use tokio::sync::watch;
use tokio::time::Instant;

use super::keeper::Keeper;
use crate::{Error, settings};

/// It is read and compared, since a mounted ConfigMap changes by a link that is swapped.
const READ_EVERY: Duration = Duration::from_secs(1);
const KEEP_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub(super) struct ConfigFile {
    path: Option<PathBuf>,
    builder: Builder,
    /// Its text, or why it could not be read.
    last: Result<String, String>,
    /// A good text that has not been kept yet.
    to_keep: Option<String>,
}

impl ConfigFile {
    /// The inner error is for a file that was read and refused.
    pub(super) fn open(
        path: Option<PathBuf>,
        builder: Builder,
    ) -> Result<(Self, Result<Config, Error>), Error> {
        let source = path.as_deref().map(Source::read).transpose()?;
        let text = source.as_ref().map(|source| source.text().to_owned()).unwrap_or_default();
        let config = settings::load(source, &builder);
        Ok((Self { path, builder, to_keep: config.is_ok().then(|| text.clone()), last: Ok(text) }, config))
    }

    /// The last good configuration, in place of one that was refused at the start.
    pub(super) async fn fall_back(&self, refusal: Error, keeper: &Keeper) -> Result<Config, Error> {
        let Some(Ok(config)) =
            keeper.last_good().await.map(|source| settings::load(Some(source), &self.builder))
        else {
            return Err(refusal);
        };
        keeper.refuse(&refusal).await;
        Ok(config)
    }

    pub(super) async fn follow(mut self, current: watch::Sender<Config>, keeper: Keeper) {
        let Some(path) = &self.path else { return std::future::pending().await };
        let mut keep_at = Instant::now();
        loop {
            if let Some(text) = self.to_keep.take_if(|_| keep_at <= Instant::now())
                && !keeper.keep(&text).await
            {
                (self.to_keep, keep_at) = (Some(text), Instant::now() + KEEP_AGAIN_AFTER);
            }
            tokio::time::sleep(READ_EVERY).await;
            let read = Source::read(path);
            let seen = read.as_ref().map(|source| source.text().to_owned()).map_err(ToString::to_string);
            if std::mem::replace(&mut self.last, seen) == self.last {
                continue;
            }
            match read.map_err(Error::from).and_then(|source| settings::load(Some(source), &self.builder)) {
                Ok(new) => {
                    (self.to_keep, keep_at) = (self.last.clone().ok(), Instant::now());
                    current.send_if_modified(|config| std::mem::replace(config, new) != *config);
                }
                Err(error) => keeper.refuse(&error).await,
            }
        }
    }
}
