use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use posse_input::{Document, Source};
use posse_model::Name;
use posse_model::config::Config;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Error, Result};

/// A configuration, or the file that it is to be read from.
#[derive(Clone, Debug)]
pub(crate) enum ConfigSource {
    Given(Box<Config>),
    File(PathBuf),
}

/// Gives a refusal of a configuration its line, if that came from a file.
pub(crate) struct Locator(Option<Document>);

impl ConfigSource {
    pub(crate) fn read(self) -> Result<(Config, Locator)> {
        match self {
            Self::Given(config) => Ok((*config, Locator(None))),
            Self::File(path) => {
                let document = Document::toml(Source::read(&path)?);
                Ok((document.decode()?, Locator(Some(document))))
            }
        }
    }
}

impl Locator {
    /// The queues that the file names, if there is one. Its configuration has `default` either way.
    pub(crate) fn named_queues(&self) -> Result<Option<BTreeSet<Name>>> {
        #[derive(Deserialize)]
        struct Names {
            #[serde(default)]
            queues: BTreeMap<Name, IgnoredAny>,
        }
        let names = self.0.as_ref().map(Document::decode::<Names>).transpose()?;
        Ok(names.map(|names| names.queues.into_keys().collect()))
    }

    pub(crate) fn locate(&self, error: Error) -> Error {
        match (&self.0, error) {
            (Some(document), Error::Config(invalid)) => Error::File(document.locate(&invalid)),
            (_, error) => error,
        }
    }
}
