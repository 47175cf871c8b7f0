//! What [`Posse::save`](crate::Posse::save) writes: JSON, with the number of its format.

use posse_engine::Saved;
use posse_model::Invalid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::usage::UsageLog;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Document {
    posse_save: u32,
    pub(crate) saved: Box<Saved>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<UsageLog>,
}

impl Document {
    pub(crate) fn write(saved: Box<Saved>, usage: Option<UsageLog>) -> Result<String, Invalid> {
        serde_json::to_string(&Self { posse_save: FORMAT, saved, usage }).map_err(Invalid::new)
    }

    pub(crate) fn read(text: &str) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        struct Head {
            posse_save: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        match parse::<Head>(text)?.posse_save {
            FORMAT => parse(text),
            other => {
                Err(Invalid::new(format!("it has format {other}, and this release reads format {FORMAT}")))
            }
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(Invalid::new)
}
