use std::path::PathBuf;

use posse_input::{Document, Source};
use posse_model::config::Config;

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
    pub(crate) fn locate(&self, error: Error) -> Error {
        match (&self.0, error) {
            (Some(document), Error::Config(invalid)) => Error::File(document.locate(&invalid)),
            (_, error) => error,
        }
    }
}
