//! Reads the configuration again when its file changes.

use std::path::PathBuf;
use std::time::Duration;

use posse::{Builder, Config};
use posse_input::Source;
use tokio::sync::watch;

use crate::{Error, settings};

/// It is read and compared, since a mounted ConfigMap changes by a link that is swapped.
const READ_EVERY: Duration = Duration::from_secs(1);

pub(super) struct ConfigFile {
    path: Option<PathBuf>,
    builder: Builder,
    /// Its text, or why it could not be read.
    last: Result<String, String>,
    current: watch::Sender<Config>,
}

impl ConfigFile {
    pub(super) fn open(
        path: Option<PathBuf>,
        builder: Builder,
    ) -> Result<(Self, watch::Receiver<Config>), Error> {
        let source = path.as_deref().map(Source::read).transpose()?;
        let last = Ok(source.as_ref().map(|source| source.text().to_owned()).unwrap_or_default());
        let (current, receiver) = watch::channel(settings::load(source, &builder)?);
        Ok((Self { path, builder, last, current }, receiver))
    }

    pub(super) async fn follow(mut self) {
        let Some(path) = &self.path else { return std::future::pending().await };
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let read = Source::read(path);
            let seen = read.as_ref().map(|source| source.text().to_owned()).map_err(ToString::to_string);
            if std::mem::replace(&mut self.last, seen) == self.last {
                continue;
            }
            match read.map_err(Error::from).and_then(|source| settings::load(Some(source), &self.builder)) {
                Ok(new) => {
                    self.current.send_if_modified(|config| std::mem::replace(config, new) != *config);
                }
                Err(error) => tracing::error!("the configuration stays as it was: {error}"),
            }
        }
    }
}
